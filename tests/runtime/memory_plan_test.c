#include "runtime/device.h"
#include "runtime/formulas.h"
#include "runtime/packing.h"
#include "runtime/random.h"
#include "tests/harness.h"

#include <sys/param.h>

enum { BUFFERS = 120, STEPS = 60, CHOICES = 4 };

static void add_buffer(Executable *executable, int64_t bytes, int first, int last, bool persistent) {
    VEC_PUSH(test_context, &executable->buffers,
             (Buffer){executable->formulas.count, persistent ? ARENA_PARAMETERS : ARENA_WORK,
                      .first_step = first, .last_step = last});
    VEC_PUSH(test_context, &executable->formulas, (Formula){FORMULA_CONSTANT, .number = bytes});
}

static MemoryPlan plan_of(Executable *executable, bool reuse) {
    executable->mesh.tp = executable->mesh.dp = 1;
    Evaluation evaluation = evaluate_formulas(test_context, executable, NULL, 0);
    return plan_memory(test_context, &evaluation, reuse);
}

static Executable random_buffers(uint64_t seed, int64_t unit) {
    Executable executable = {0};
    int64_t choices[BUFFERS * CHOICES];
    random_integers(seed, COUNT_OF(choices), 20000, choices);
    for (const int64_t *choice = choices; choice < choices + COUNT_OF(choices); choice += CHOICES) {
        int first = (int)(choice[0] % STEPS) - 1, last = first + (int)(choice[1] % 8);
        if (choice[2] % 10 == 0)
            add_buffer(&executable, choice[3], -1, STEPS, true);
        else
            add_buffer(&executable, choice[2] % 10 == 1 ? 0 : unit * choice[3], first, MIN(last, STEPS),
                       false);
    }
    return executable;
}

static int count_collisions(const Executable *executable, const MemoryPlan *plan, bool reuse) {
    int collisions = 0;
    for (int i = 0; i < BUFFERS; i++) {
        const Buffer *a = &executable->buffers.items[i];
        int64_t end = plan->offsets[i] + plan->bytes[i];
        collisions += plan->offsets[i] % BUFFER_ALIGNMENT != 0 || end > plan->arena_bytes[a->arena];
        for (int j = 0; j < i; j++) {
            const Buffer *b = &executable->buffers.items[j];
            bool meet = !reuse || MAX(a->first_step, b->first_step) <= MIN(a->last_step, b->last_step);
            bool overlap =
                MAX(plan->offsets[i], plan->offsets[j]) < MIN(end, plan->offsets[j] + plan->bytes[j]);
            collisions += a->arena == b->arena && meet && overlap;
        }
    }
    return collisions;
}

static int64_t most_alive(const Executable *executable, const MemoryPlan *plan) {
    int64_t most = 0;
    for (int step = -1; step <= STEPS; step++) {
        int64_t alive = 0;
        for (int i = 0; i < BUFFERS; i++) {
            const Buffer *buffer = &executable->buffers.items[i];
            if (buffer->arena == ARENA_WORK && buffer->first_step <= step && step <= buffer->last_step)
                alive += plan->bytes[i];
        }
        most = MAX(most, alive);
    }
    return most;
}

TEST(live_buffers_never_overlap_and_dead_ones_are_reused) {
    for (uint64_t seed = 0; seed < 200; seed++) {
        Executable executable = random_buffers(seed, seed % 2 ? 1 : 10001);
        MemoryPlan packed = plan_of(&executable, true), apart = plan_of(&executable, false);
        ck_assert_int_eq(count_collisions(&executable, &packed, true), 0);
        ck_assert_int_eq(count_collisions(&executable, &apart, false), 0);
        ck_assert_int_le(packed.arena_bytes[ARENA_WORK], 2 * most_alive(&executable, &packed));
    }
}

TEST(a_chain_needs_two_buffers) {
    Executable executable = {0};
    for (int step = 0; step < STEPS; step++)
        add_buffer(&executable, 1024, step, step + 1, false);
    ck_assert_int_eq(plan_of(&executable, true).arena_bytes[ARENA_WORK], 2048);
}

// In order of time, the lasting buffer would split the room that the last one needs.
TEST(a_large_buffer_that_comes_last_finds_room) {
    const int64_t unit = 64 << 20;
    Executable executable = {0};
    add_buffer(&executable, 2 * unit, 0, 1, false);
    add_buffer(&executable, unit, 1, 3, false);
    add_buffer(&executable, 3 * unit, 2, 3, false);
    ck_assert_int_eq(plan_of(&executable, true).arena_bytes[ARENA_WORK], 4 * unit);
}

// Each layer keeps a buffer for its backward pass, and the large one in the middle fits no gap of the walk.
TEST(a_deep_model_is_packed_as_tightly) {
    const int64_t unit = 64 << 20;
    const int layers = 5000, end = 2 * layers + 4;
    Executable executable = {0};
    for (int layer = 0; layer < layers; layer++)
        add_buffer(&executable, BUFFER_ALIGNMENT, layer, end - layer, false);
    add_buffer(&executable, 2 * unit, layers, layers + 1, false);
    add_buffer(&executable, unit, layers + 1, layers + 3, false);
    add_buffer(&executable, 3 * unit, layers + 2, layers + 3, false);
    ck_assert_int_eq(plan_of(&executable, true).arena_bytes[ARENA_WORK],
                     4 * unit + (int64_t)layers * BUFFER_ALIGNMENT);
}

static int64_t lowest_free(const Slot *placed, const Slot *slot) {
    int64_t start = 0;
    for (const Slot *other = placed; other < slot;) {
        bool collides = other->first_step <= slot->last_step && slot->first_step <= other->last_step &&
                        other->start < start + slot->bytes && start < other->start + other->bytes;
        start = collides ? other->start + other->bytes : start;
        other = collides ? placed : other + 1;
    }
    return start;
}

TEST(each_slot_lies_as_low_as_the_larger_ones_allow) {
    for (uint64_t seed = 0; seed < 200; seed++) {
        int64_t choices[BUFFERS * CHOICES], top = 0, steps = 1 + (int64_t)seed % 70;
        random_integers(seed, COUNT_OF(choices), 20000, choices);
        Slots slots = {0};
        for (const int64_t *choice = choices; choice < choices + COUNT_OF(choices); choice += CHOICES) {
            int64_t first = choice[0] % steps - 1, last = first + choice[1] % (choice[2] % 4 ? 3 : steps);
            VEC_PUSH(test_context, &slots,
                     (Slot){slots.count, (int)first, (int)MIN(last, steps - 2), .bytes = 1 + choice[3] % 9});
        }
        int64_t spanned = pack_by_size(test_context, &slots, INT64_MAX);
        VEC_EACH (slot, &slots) {
            ck_assert(slot == slots.items || slot->bytes <= slot[-1].bytes);
            ck_assert_int_eq(slot->start, lowest_free(slots.items, slot));
            top = MAX(top, slot->start + slot->bytes);
        }
        ck_assert_int_eq(spanned, top);
        ck_assert_int_eq(pack_by_size(test_context, &slots, top - 1), top - 1);
    }
}

static void plan_packed(Context *context, void *executable) {
    (void)context;
    plan_of(executable, true);
}

TEST(sizes_near_64_bits_are_refused) {
    Executable executable = {0};
    add_buffer(&executable, 1, 0, 1, false);
    add_buffer(&executable, INT64_MAX, 0, 1, false);
    assert_contains(thrown_by(plan_packed, &executable), "needs at least 9223372036854775807 bytes");
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, live_buffers_never_overlap_and_dead_ones_are_reused);
    tcase_add_test(tests, a_chain_needs_two_buffers);
    tcase_add_test(tests, a_large_buffer_that_comes_last_finds_room);
    tcase_add_test(tests, a_deep_model_is_packed_as_tightly);
    tcase_add_test(tests, each_slot_lies_as_low_as_the_larger_ones_allow);
    tcase_add_test(tests, sizes_near_64_bits_are_refused);
}
