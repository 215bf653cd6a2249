"""Fast decoding on small decoders of the ComfyUI in COMFYUI_DIR, with no card."""

import pytest

from support.scenarios import ROUNDING, run_scenario

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def decoding(comfyui_bundle):
    return run_scenario(comfyui_bundle, "decoding", TRITON_INTERPRET="1")


@pytest.mark.parametrize("family", ["flux", "wan", "qwen", "h3", "ltx", "ltx with noise"])
def test_after_idle_time_our_kernels_give_stocks_picture_and_leave_no_trace(decoding, family):
    facts = decoding.of("families")["families"][family]
    assert facts["ours"] and facts["error"] < ROUNDING and facts["stock_after"]


def test_a_latent_keeps_its_bits_when_our_kernels_are_ready_and_after_a_restart(decoding):
    facts = decoding.of("same_bits")
    assert (facts["ours"], facts["same"]) == ([False, True, False, True], [True, True])


def test_a_tiled_decode_gets_them_too(decoding):
    facts = decoding.of("tiles")
    assert facts["ours"] and facts["error"] < ROUNDING


def test_it_is_stock_where_ours_is_slower_wrong_or_out_of_vram_or_a_node_has_a_hook(decoding):
    stock = decoding.of("reasons_for_stock")["stock"]
    assert stock == {"nothing": False, "slower": True, "a hook": True, "another order": True, "no VRAM": True}


def test_a_cancel_with_no_job_does_not_end_comfyuis_worker(decoding):
    assert decoding.of("cancel_with_no_job")["ours"]
