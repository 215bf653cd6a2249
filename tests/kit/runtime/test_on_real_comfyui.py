"""The shims on the ComfyUI in COMFYUI_DIR, in a bundle."""

import pytest

from support.scenarios import ROUNDING, run_scenario

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def real(comfyui_bundle):
    return run_scenario(comfyui_bundle, "real_comfyui")


@pytest.mark.parametrize(
    "change",
    [
        "unet_with_perturbed_attention",
        "unet_with_free_u",
        "skipped_layers_without_dynamic_vram",
        "late_hook",
        "patch_that_names_its_block",
        "late_lora",
        "late_control_net",
        "other_node_with_the_guard_filter",
    ],
)
def test_a_change_after_the_first_run_gives_eagers_result(real, change):
    facts = real.of(change)
    assert (facts["state"], facts["breaks"]) == ("compiled", 0) and facts["why"] in ("", "traced-only")
    assert facts["error"] < ROUNDING < 0.01 < facts["effect"]


def test_random_sequences_of_nodes_and_sizes_give_eagers_result(real):
    facts = real.of("random_changes")
    assert facts["error"] < 10 * ROUNDING, facts["after"]
    assert facts["graphs"] > 6


def test_the_fast_launcher_compiles_a_workflow_with_no_node(real):
    facts = real.of("fast_launcher")
    assert (facts["state"], facts["graphs"]) == ("compiled", 2) and facts["error"] < ROUNDING


def test_each_run_leaves_one_record(real):
    eager, compiled, other_prompt, failed = real.of("record_of_runs")["runs"]
    assert (eager["model"], eager["state"], eager["finished"]) == ("Flux", "eager", True)
    assert "no compile node" in eager["reason"]
    assert (compiled["state"], compiled["reason"], compiled["eager_step_ms"]) == ("compiled", "", eager["step_ms"])
    # Four blocks, two steps. The comparison with eager is not counted.
    assert (
        eager["attention"] == compiled["attention"] == [{"name": "PyTorch", "calls": 8, "fallbacks": 0, "reason": ""}]
    )
    assert other_prompt["step_ms"] and other_prompt["eager_step_ms"] is None
    assert not failed["finished"]


def test_only_waiting_jobs_like_the_present_one_count(real):
    assert real.of("jobs_that_are_waiting")["ahead"] == 2


def test_a_job_keeps_its_name_and_shares_it_with_no_other(real):
    names = list(real.of("names_of_jobs")["names"].values())
    assert {len(own) for own in names} == {1} and len({own[0] for own in names}) == len(names)


def test_a_sampler_that_runs_out_of_vram_gives_stocks_bits(real):
    facts = real.of("sampler_that_runs_out")
    assert (facts["same"], facts["why"], facts["cleaned"]) == (True, "out-of-memory", 1)


def test_our_attention_gets_the_calls_that_a_node_hands_back(real):
    facts = real.of("calls_that_a_node_hands_back")
    assert (facts["counts"], facts["state"]) == ([8, 8, 0], "compiled") and facts["error"] < ROUNDING


def test_masked_attention_with_grouped_keys_is_traced_without_them(real):
    facts = real.of("masked_attention_with_grouped_keys")
    assert facts["mentions groups"] == [False] and facts["error"] < ROUNDING


def test_idle_tasks_are_done_only_while_comfyuis_queue_has_nothing_else_to_do(real):
    assert real.of("idle_queue")["turns"] == [
        [True, [], {}],
        [True, [0], {}],
        [False, [0, 1], {"unload_models": True}],
        [False, [0, 1, 2], {}],
    ]


def test_the_warm_up_covers_each_type_that_comfyui_uses_on_the_card_and_draws_no_random_number(real):
    facts = real.of("warming_up")
    assert facts["rtx 20"] == ["torch.float16 64", "torch.float16 128"]
    assert facts["rtx 30"] == [*facts["rtx 20"], "torch.bfloat16 64", "torch.bfloat16 128"]
    assert not facts["drew"]


def test_kitchens_attention_is_one_operator_when_given_containers(real):
    assert len(real.of("kitchen_attention_in_containers")["operators"]) == 1


def test_a_compiled_write_reaches_a_writable_weight(real):
    assert real.of("weight_that_is_written_to")["error"] == 0


@pytest.mark.parametrize(
    ("part", "products"), [("int8_blocks", 2), ("longer_linear_input_act", 3), ("int8_with_an_unknown_setting", 0)]
)
def test_int8_products_of_a_known_layout_are_inside_the_blocks_graph(real, part, products):
    facts = real.of(part)
    assert (facts["states"], facts["products"], facts["graphs"]) == (["compiled"], products, 1)
    assert facts["error"] < ROUNDING


@pytest.mark.parametrize("family", ["h3", "qwen_image", "z_image", "krea_2"])
def test_a_graph_from_the_background_serves_a_prompt_length_that_it_has_not_seen(real, family):
    facts = real.of(family)
    assert (facts["state"], facts["reason"]) == ("compiled", "") and facts["error"] < 0.03
    assert facts["warm_ups"] > 0


def test_the_real_sage_is_one_graph_and_falls_back_with_no_card(real):
    facts = real.of("real_sage")
    assert (facts["graphs"], len(facts["log"])) == (1, 1)
    assert facts["error"] < ROUNDING


def test_with_any_probed_name_changed_its_features_are_off_and_named_and_the_bits_are_stocks(real):
    cases = real.of("every_probed_name")["cases"]
    sound = cases.pop("None nothing changed")
    assert sound["off"] == [] and len(sound["working"]) == 6 and sound["has_stocks_bits"]
    for name, case in cases.items():
        assert case["off"] == case["expected"] != [], name
        assert not case["unnamed"] and not {*case["off"]} & {*case["working"]}, (name, case)
        assert case["has_stocks_bits"], name
    assert len(cases) > 100


def test_features_that_are_taken_out_leave_no_patch(real):
    facts = real.of("every_probed_name")
    assert {"outer_sample", "cast_bias_weight", "load", "get"} <= {*facts["patched"]} and facts["left"] == []
