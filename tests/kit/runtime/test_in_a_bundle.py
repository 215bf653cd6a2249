"""The shims on the bundle's own Windows torch, installed by its own start-up."""

import pytest

from compile_kit.runtime import shims
from support.scenarios import ROUNDING, run_scenario

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def shimmed(toolchain):
    return run_scenario(toolchain, "shimmed", TRITON_INTERPRET="1")


@pytest.fixture(scope="module")
def unshimmed(toolchain):
    return run_scenario(toolchain, "unshimmed", **{shims.DISABLE_VARIABLE: "all"})


def test_without_the_shim_the_pager_causes_a_storm(unshimmed):
    storm = unshimmed.of("storm")
    assert storm["graphs"] > 4 and storm["breaks"] > 4


@pytest.mark.parametrize(
    "caller",
    [
        "stock_node",
        "stock_node_on_foreign_layers",
        "plain_compile",
        "operators_in_inductor",
        "model_that_prefetches",
        "casts_disabled_by_another_node",
    ],
)
def test_one_graph_stays_right_through_eviction_and_lora(shimmed, caller):
    facts = shimmed.of(caller)
    assert (facts["graphs"], facts["breaks"], facts["pins"], facts["dynamic"]) == (1, 0, 0, True)
    assert all(error < ROUNDING for error in facts["errors"].values()), facts["errors"]


def test_only_weights_that_may_have_changed_are_cast_again(shimmed):
    facts = shimmed.of("later_steps_of_one_run")
    assert all(error < ROUNDING for error in facts["errors"].values()), facts["errors"]
    assert (facts["graphs"], facts["pins"]) == (1, 0)
    assert facts["casts"] == {
        "resident": 0,
        "evicted and mapped anew": 16,
        "evicted and mapped anew, next step": 0,
        "partly evicted": 16,
        "partly evicted, next step": 11,
        "all evicted": 16,
        "all evicted, next step": 16,
        "back": 16,
        "back, next step": 0,
        "marked for upload": 1,
        "weight function added": 1,
    }


def test_with_an_unknown_aimdo_every_step_casts_every_weight(shimmed):
    facts = shimmed.of("later_steps_with_an_unknown_aimdo")
    assert all(error < ROUNDING for error in facts["errors"].values()), facts["errors"]
    (line,) = facts["log"]
    assert set(facts["casts"].values()) == {16} and "vbar_fault takes (alloc, stream)" in line


def test_the_stock_node_hoists_only_layers_that_it_knows(shimmed):
    assert "before each block" in shimmed.of("stock_node")["log"][-1]
    assert "layer by layer" in shimmed.of("stock_node_on_foreign_layers")["log"][0]


@pytest.mark.parametrize(
    "trap",
    [
        "patch_attached_later",
        "patch_that_runs_another_paged_model",
        "block_with_its_own_forward",
        "cancel_inside_a_block",
        "uncompiled_clone",
        "copied_model",
    ],
)
def test_the_output_is_exact(shimmed, trap):
    assert shimmed.of(trap)["error"] < ROUNDING


def test_a_run_leaves_nothing_behind(shimmed):
    assert shimmed.of("cancel_inside_a_block")["pins"] == 0
    assert shimmed.of("block_with_its_own_forward")["restored"]
    assert shimmed.of("uncompiled_clone")["new_graphs"] == 0


def test_random_sequences_of_patches_hooks_loras_and_sizes_give_eagers_result(shimmed):
    facts = shimmed.of("random_changes")
    assert facts["error"] < ROUNDING, facts["after"]
    assert facts["compiled"] > 0.6 and facts["pins"] == 0


@pytest.mark.parametrize(
    ("part", "reason"),
    [
        ("patch_that_keeps_state", "keeps state"),
        ("layer_that_upstream_changed", "differs from eager"),
        ("backend_that_fails", "no kernel for that"),
        ("graph_that_fails_when_run", "its first run failed"),
        ("model_without_blocks", "not made of repeated blocks"),
    ],
)
def test_what_cannot_be_right_runs_eagerly_with_one_line(shimmed, part, reason):
    facts = shimmed.of(part)
    (line,) = facts["log"]
    assert facts["state"] == "eager" and reason in line and facts["error"] < ROUNDING


def test_other_nodes_graphs_notice_patches_and_are_compared_with_eager(shimmed):
    assert shimmed.of("other_node_with_the_guard_filter")["error"] < ROUNDING
    facts = shimmed.of("other_nodes_wrong_graph")
    assert facts["error"] == 0 and "differs from eager" in facts["log"][0]


def test_a_cpu_function_compiles_with_no_compiler(shimmed, unshimmed):
    assert "InvalidCxxCompiler" in unshimmed["cpu_function"]["raised"]
    facts = shimmed.of("cpu_function")
    assert (facts["error"], facts["graphs"], facts["suppress_errors"]) == (0, 1, False)


def test_only_a_cpp_failure_makes_a_graph_run_eagerly(shimmed):
    facts = shimmed.of("graph_that_still_needs_cpp")
    assert facts["cpp"] == 0 and "another fault" in facts["other"]


def test_cuda_graphs_are_not_attempted_under_dynamic_vram(shimmed, unshimmed):
    assert unshimmed.of("cuda_graphs")["attempts"] == 2
    facts = shimmed.of("cuda_graphs")
    (line,) = facts["log"]
    assert facts["attempts"] == 0 and "dynamic VRAM" in line


def test_without_the_shim_sage_cannot_be_one_graph(unshimmed):
    assert "Unsupported" in unshimmed["sage"]["raised"]


@pytest.mark.parametrize(
    ("call", "sage_calls", "lines"),
    [
        ("sage", 2, 0),
        ("sage_with_any_size", 2, 0),
        ("sage_after_vram_ran_out", 2, 0),
        ("sage_2_kernel_by_name", 2, 0),
        ("sage_masked", 0, 1),
        ("sage_with_unsupported_head_size", 1, 1),
    ],
)
def test_sage_is_one_pure_operator_with_its_fallback_inside(shimmed, call, sage_calls, lines):
    facts = shimmed.of(call)
    assert (facts["graphs"], facts["sage_calls"], len(facts["log"]), facts["k_intact"]) == (1, sage_calls, lines, True)
    assert facts["error"] < ROUNDING


@pytest.mark.parametrize(
    "call",
    ["in_sage", "with_an_option_that_sage_ignores", "in_packed_sequences", "in_sage_3", "beside_the_log_sum_exp"],
)
def test_what_sage_leaves_non_finite_is_redone_exactly(shimmed, call):
    for error, fallbacks in shimmed.of(f"overflow_{call}")["eager_and_compiled"]:
        assert error < ROUNDING and fallbacks == {"Sage": 1}


def test_a_memory_efficient_sage_patch_keeps_its_saving_until_it_overflows(shimmed):
    facts = shimmed.of("overflow_in_a_memory_efficient_patch")
    assert facts["calls"] == [
        {"is_right": True, "freed": [True], "redone": 0},
        {"is_right": True, "freed": [True, False], "redone": 1},
        {"is_right": True, "freed": [False], "redone": 1},
    ]
    assert facts["summary"][0] == "eager" and "memory-efficient" in facts["summary"][1]


def test_inductor_needs_no_shim_on_a_torch_without_distributed(unshimmed):
    facts = unshimmed.of("inductor_without_distributed")
    assert (facts["available"], facts["groups"], facts["graphs"]) == (False, {}, 1)
    assert facts["error"] < ROUNDING


@pytest.mark.parametrize(
    ("step", "state", "reason"),
    [
        ("first_run", "compiling", "in the background"),
        ("run_after_a_killed_child", "compiling", "in the background"),
        ("next_run", "compiled", ""),
        ("new_size_whose_child_always_dies", "eager", "the compiling process ended"),
        ("after_a_restart", "compiled", ""),
        ("out_of_vram_while_compiling", "compiled", ""),
        ("graph_that_is_slower", "eager", "3 ms compiled and 2 ms eagerly"),
    ],
)
def test_every_run_is_right_while_another_process_compiles(shimmed, step, state, reason):
    facts = shimmed.of("whole_life")[step]
    assert (facts["state"], facts["pins"]) == (state, 0) and reason in facts["reason"], facts
    assert facts["error"] < ROUNDING


def test_long_calls_are_repeated_only_as_often_as_it_takes_to_tell_the_faster(shimmed):
    timings = shimmed.of("whole_life")["timings_of_long_calls"]
    assert timings == [["compiled", 6], ["compiled", 0], ["compiled", 2], ["eager", 2]]


def test_warming_a_graph_up_touches_no_layer_and_no_seed(shimmed):
    facts = shimmed.of("warm_up_without_a_model")
    assert facts["seen"] == {"product": [5, 8], "blank": True, "random for attention": True}
    assert facts["keeps_the_seed"]


def test_saved_graphs_and_timings_last_as_long_as_what_they_depend_on(shimmed):
    assert shimmed.of("what_timings_and_graphs_are_kept_for")["kept"] == {
        "another release": {"graphs": True, "timings": True},
        "another ComfyUI": {"graphs": True, "timings": False},
        "other kernels of ours": {"graphs": False, "timings": False},
        "another torch": {"graphs": False, "timings": False},
    }


def test_no_run_waits_for_the_compile_or_changes_its_kernels_midway(shimmed):
    facts = shimmed.of("whole_life")
    assert not facts["first_run"]["has_child"] and facts["run_after_a_killed_child"]["has_child"]
    assert facts["run_during_which_the_build_arrives"]["states"] == ["compiling"]
    assert facts["new_size_whose_child_always_dies"]["first"] == "compiling"


def test_a_graph_that_found_no_vram_gets_two_more_tries(shimmed):
    facts = shimmed.of("whole_life")
    assert facts["out_of_vram_while_compiling"]["failures"] == ["CUDA error: out of memory"]
    assert facts["out_of_vram_while_loading"] == {
        "once": ["compiling", "compiled", "compiled", "compiled"],
        "always": ["compiling", "compiling", "eager", "eager"],
    }


def test_the_compiling_process_waits_for_vram_and_for_nothing_else(shimmed):
    assert shimmed.of("waiting_for_room")["tries"] == ["done at 3", "gave up after 1", "gave up after 1"]


def test_a_run_that_waits_can_be_cancelled_and_the_compile_goes_on(shimmed):
    assert shimmed.of("whole_life")["cancel_while_waiting"] == {"pins": 0, "has_child": True}


def test_the_compiling_process_ends_with_a_killed_comfyui(shimmed):
    facts = shimmed.of("killed_comfyui")
    assert facts["was_alive"] and not facts["finished_its_job"]


def test_our_int8_kernels_are_within_their_rounding_of_the_layer_in_floats(shimmed):
    assert all(0 < error < 0.015 for error in shimmed.of("int8_kernels")["errors"].values())


def test_each_int8_tile_fits_an_rtx_40_and_spills_no_register(unshimmed):
    shared, spilled = zip(*unshimmed.of("int8_products_on_an_rtx_40")["tiles"], strict=True)
    assert max(shared) <= 101_376 and spilled == (0, 0, 0)


def test_our_decoder_kernels_are_no_further_from_fp32_than_torchs(shimmed):
    facts = shimmed.of("decoder_kernels")
    assert all(ours <= 1.01 * stock < 0.002 for ours, stock in facts["errors"].values()), facts
    assert facts["channels_last"] == [True] * 4 and facts["no_frames"] == [2, 96, 0, 17, 16]


def test_the_repair_kernel_redoes_only_what_is_not_finite(shimmed):
    facts = shimmed.of("repair_kernel")
    assert (facts["finite_rows_kept"], facts["repaired_calls"]) == (True, 1) and facts["error"] < ROUNDING


def test_a_failed_repair_kernel_is_tried_again_only_if_vram_had_run_out(shimmed):
    facts = shimmed.of("repair_kernel_that_fails")
    assert facts["tries"] == {"CUDA error: out of memory": 2, "no kernel image is available": 1}
    assert facts["error"] < ROUNDING


def test_the_fastest_attention_that_is_right_is_chosen_and_remembered(shimmed):
    assert shimmed.of("choice_of_attention")["used"] == {
        "first run": {"PyTorch": 0},
        "after idle time": {"Sage": 0},
        "large values": {"Sage": 1, "PyTorch cuDNN": 0},
        "model wants exact": {"PyTorch cuDNN": 0},
        "masked": {},
        "after a restart": {"Sage": 0},
        "long first run": {"Sage": 0},
        "new prompt length": {"Sage": 0},
        "first of ten": {"Sage": 0},
        "one at a time": [["PyTorch"], ["PyTorch"], ["Sage"]],
        "job that has run before": {"PyTorch": 0},
    }


def test_a_timing_needs_spare_vram_and_is_not_kept_while_windows_spills(shimmed):
    used = shimmed.of("timing_on_a_full_card")["used"]
    assert used == {case: [["PyTorch"], False, ["Sage"]] for case in ("spare", "is_spilling")}


def test_only_trials_are_kept_from_the_allocation_recorder(shimmed):
    assert shimmed.of("trials_and_the_recorder")["paused"] == [True, True, True, False]


def test_a_kernel_is_left_out_for_one_start_after_a_crash_and_for_good_after_two(shimmed):
    other = "PyTorch cuDNN"
    assert shimmed.of("starts_after_crashes")["used"] == ["crash", other, "Sage", "crash", other, "crash", other, other]


def test_a_job_gives_the_same_bits_cold_warm_and_after_a_restart(shimmed):
    facts = shimmed.of("evening")["same_bits"]
    assert facts["like_stock"] == [True, False, False]
    assert facts["warm"] == facts["restarted"][::-1] == [[True, "same-job"], [True, ""], [True, ""]]
    assert facts["no room to compare"]


def test_a_new_length_after_a_restart_gets_the_saved_graph_for_any_size(shimmed):
    assert shimmed.of("evening")["new_length_after_a_restart"] == ["", ""]


@pytest.mark.parametrize("trouble", ["out of VRAM", "damaged jobs.db", "deleted cache"])
def test_jobs_keep_their_bits_once_a_trouble_has_passed(shimmed, trouble):
    assert shimmed.of("evening")["passing_troubles"][trouble]


def test_a_queue_that_never_empties_is_compiled_if_that_repays(shimmed):
    assert shimmed.of("evening")["full_queue"] == {
        "3 waiting": [["preparing"] * 6, 1],
        "100 waiting": [["preparing"] * 3 + [""] * 3, 0],
    }


def test_blocks_that_read_their_number_come_to_share_a_graph_in_a_full_queue(shimmed):
    assert shimmed.of("evening")["blocks_that_read_their_number"] == {
        "block_index": ["preparing"] * 2 + [""] * 3,
        "depth": ["preparing"] * 3 + [""] * 2,
    }


def test_a_jobs_name_depends_on_a_tensors_values_and_not_on_its_layout(shimmed):
    odd, plain = zip(*shimmed.of("evening")["names_of_odd_tensors"], strict=True)
    assert odd == plain and len(set(odd)) == len(odd)


def test_a_trace_gives_way_to_a_prompt_and_is_done_later(shimmed):
    facts = shimmed.of("evening")["prompt_during_a_trace"]
    assert facts == {"looks": 21, "left": {"tracing": 1}, "next job is right": True, "afterwards": ""}


def test_a_repeated_job_can_be_cancelled_while_its_graph_is_made_again_and_keeps_its_bits(shimmed):
    assert shimmed.of("evening")["cancel_while_a_repeated_job_is_traced"] == ["cancelled", True, ""]


def test_a_prompt_does_not_wait_for_a_kernel_that_triton_is_compiling(toolchain):
    facts = run_scenario(toolchain, "compiles")
    assert [facts.of(way)["ended"] for way in ("launch", "as_inductor_does")] == [[0, 1], [0, 1]]


def test_a_sampler_that_runs_out_of_vram_is_done_again_as_stock(shimmed):
    # Whether it gave stock's bits for the first seed, the calls of the model, and the record's reason.
    assert shimmed.of("evening")["full_card"] == {
        "runs out": [True, 4, "out-of-memory"],
        "same job": [True, 2, "out-of-memory"],
        "next job": [False, 2, "out-of-memory"],
        "with more room": "",
        "stock fails too": 3,
        "no room to compare": [True, "no-room"],
    }


def test_a_second_try_waits_for_the_card_so_that_it_fits_where_stock_does_by_luck(shimmed):
    facts = shimmed.of("evening")["pool_in_pieces"]
    assert facts["jobs"] == [[True, 4], [False, 4]]
    assert not facts["kept as eager's time"] and not facts["a later job waits"]


def test_a_run_that_was_left_to_stock_ends_its_recording_before_the_failed_step_is_freed(shimmed):
    # At each clean-up, whether that step's tensor was still there: one for the first job, and two for the second.
    assert shimmed.of("evening")["pool_in_pieces"]["held"] == [False, True, False]


def test_the_allocation_recorder_is_on_only_while_nothing_of_ours_is_at_work(shimmed):
    facts = shimmed.of("evening")["allocation_recorder"]
    assert facts == {"calls": [False, False, False, True, True], "beside the compiling process": False}


def test_the_weights_that_dynamic_vram_can_evict_are_counted_once(shimmed):
    assert shimmed.of("evening")["evictable_weights"] == [7, 0]


def test_an_eager_block_runs_with_none_of_the_graphs_weights_held(shimmed):
    assert shimmed.of("evening")["vram_of_an_eager_block"] == [False] * 8


def test_any_node_that_runs_out_beside_the_compiling_process_ends_that_and_runs_again(shimmed):
    assert shimmed.of("evening")["another_node_beside_the_compiling_process"] == ["picture", True, True, True]


def test_a_module_that_is_gone_is_named_when_the_queue_first_waits(shimmed):
    # The line before is the panel's, for which the stand-in has too little of a queue.
    line = shimmed.of("queue_of_a_comfyui_whose_sampler_has_moved")["log"][-1]
    assert "compiling by block" in line and "comfy.samplers is missing" in line
