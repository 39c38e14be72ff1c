// Fits links to times that are made up from known ones.
#include "plan/links/links.h"
#include "plan/machine.h"
#include "tests/harness.h"

#include <math.h>

static const Link INSIDE = {2.5e-6, 120e9}, BETWEEN = {14e-6, 9e9};
static const int ONE_NODE[16] = {0}, TWO_NODES[] = {0, 0, 0, 0, 4, 4, 4, 4},
                 ALTERNATING[] = {0, 1, 0, 1, 0, 1, 0, 1};

static const Machine *base(void) {
    return machine_load(test_context, "h100");
}

static CommBench made_up(int tp, int dp, const Link *by_axis, int64_t least, int64_t most) {
    CommBench bench = {.trials.mesh = {.tp = tp, .dp = dp}};
    for (MeshAxis axis = 0; axis < MESH_AXES; axis++) {
        int ranks = mesh_degree(bench.trials.mesh, axis);
        for (int64_t bytes = least; bytes <= most && ranks > 1; bytes *= 4) {
            double round =
                (ranks - 1) * (by_axis[axis].latency + (double)bytes / ranks / by_axis[axis].bandwidth);
            CommTiming timing = {axis, STEP_ALLGATHER, ranks, .bytes = bytes,
                                 .seconds = base()->launch_seconds + round};
            VEC_PUSH(test_context, &bench.timings, timing);
            timing.kind = STEP_ALLREDUCE_SUM;
            timing.seconds += round;
            VEC_PUSH(test_context, &bench.timings, timing);
        }
    }
    return bench;
}

static void assert_link(Link got, Link expected, double tolerance) {
    ck_assert_double_le(fabs(got.latency - expected.latency), tolerance * expected.latency);
    ck_assert_double_le(fabs(got.bandwidth - expected.bandwidth), tolerance * expected.bandwidth);
}

TEST(both_links_are_recovered_wherever_the_ranks_lie) {
    const Link by_axis[][MESH_AXES] = {{INSIDE, BETWEEN}, {BETWEEN, INSIDE}};
    CommBench bench = made_up(4, 2, by_axis[_i], 16, 1 << 28);
    MachineFit fit = fit_links(test_context, base(), &bench, _i ? ALTERNATING : TWO_NODES);
    assert_link(fit.machine.inside_node, INSIDE, 1e-9);
    assert_link(fit.machine.between_nodes, BETWEEN, 1e-9);
    ck_assert(fit.has_node_devices && fit.machine.node_devices == 4);
    ck_assert_double_eq_tol(fit.links[LINK_BETWEEN_NODES].misfit, 1, 1e-9);
}

TEST(one_node_says_nothing_of_the_links_between_nodes) {
    int tp = _i ? 16 : 4;
    CommBench bench = made_up(tp, 1, (Link[MESH_AXES]){INSIDE}, 16, 1 << 28);
    MachineFit fit = fit_links(test_context, base(), &bench, ONE_NODE);
    assert_link(fit.machine.inside_node, INSIDE, 1e-9);
    assert_link(fit.machine.between_nodes, base()->between_nodes, 0);
    ck_assert(!fit.links[LINK_BETWEEN_NODES].has_latency && !fit.links[LINK_BETWEEN_NODES].has_bandwidth);
    ck_assert_int_eq(fit.machine.node_devices, _i ? 16 : 8);
    ck_assert_int_eq(fit.has_node_devices, _i);
}

TEST(a_figure_that_the_sizes_do_not_show_is_kept) {
    bool large = _i;
    CommBench bench = made_up(4, 1, (Link[MESH_AXES]){INSIDE}, large ? 1 << 27 : 16, large ? 1 << 30 : 4096);
    MachineFit fit = fit_links(test_context, base(), &bench, ONE_NODE);
    ck_assert_int_eq(fit.links[LINK_INSIDE_NODE].has_latency, !large);
    ck_assert_int_eq(fit.links[LINK_INSIDE_NODE].has_bandwidth, large);
    Link kept = base()->inside_node;
    assert_link(fit.machine.inside_node,
                large ? (Link){kept.latency, INSIDE.bandwidth} : (Link){INSIDE.latency, kept.bandwidth},
                0.01);
}

TEST(a_stall_is_reported_and_hardly_moves_the_fit) {
    CommBench bench = made_up(4, 1, (Link[MESH_AXES]){INSIDE}, 16, 1 << 28);
    bench.timings.items[_i ? bench.timings.count - 1 : 0].seconds *= 100;
    MachineFit fit = fit_links(test_context, base(), &bench, ONE_NODE);
    assert_link(fit.machine.inside_node, INSIDE, 0.01);
    ck_assert_double_eq_tol(fit.links[LINK_INSIDE_NODE].misfit, 100, 1);
}

TEST(times_below_the_launch_give_no_negative_latency) {
    CommBench bench = made_up(2, 1, (Link[MESH_AXES]){{-1e-6, 120e9}}, 16, 1 << 28);
    ck_assert_double_eq(fit_links(test_context, base(), &bench, ONE_NODE).machine.inside_node.latency, 0);
}

TEST(a_written_machine_reads_back) {
    const Machine *first = machine_load(test_context, _i ? "a100" : "cpu");
    const Machine *second =
        machine_load(test_context, scratch_file("m.json", machine_text(test_context, first, 9)));
    ck_assert_str_eq(second->name, first->name);
#define SAME(field) \
    ck_assert_double_le(fabs((double)second->field - (double)first->field), 1e-8 * (double)first->field)
    SAME(is_gpu);
    SAME(memory_bytes);
    SAME(memory_bandwidth);
    SAME(launch_seconds);
    SAME(node_devices);
    SAME(attention_efficiency);
    SAME(cudnn_efficiency);
    for (int i = 0; i < COUNT_OF(first->flops); i++)
        SAME(flops[i]);
    assert_link(second->inside_node, first->inside_node, 1e-8);
    assert_link(second->between_nodes, first->between_nodes, 1e-8);
    SAME(cpu.cores);
    SAME(cpu.lone_flops);
    SAME(cpu.lone_bandwidth);
    SAME(cpu.cache_bytes);
    SAME(cpu.cache_bandwidth);
    SAME(cpu.wake_seconds);
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, both_links_are_recovered_wherever_the_ranks_lie, 0, 2);
    tcase_add_loop_test(tests, one_node_says_nothing_of_the_links_between_nodes, 0, 2);
    tcase_add_loop_test(tests, a_figure_that_the_sizes_do_not_show_is_kept, 0, 2);
    tcase_add_loop_test(tests, a_stall_is_reported_and_hardly_moves_the_fit, 0, 2);
    tcase_add_test(tests, times_below_the_launch_give_no_negative_latency);
    tcase_add_loop_test(tests, a_written_machine_reads_back, 0, 2);
}
