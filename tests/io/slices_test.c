// Random slices of tensors whose values are their row-major indexes, against a naive loop.
#include "runtime/io/tensors.h"
#include "tests/io/files.h"

#include <inttypes.h>
#include <stdlib.h>

enum { SEEDS = 60, SLICES_PER_SEED = 12 };

static const Extents large_shapes[] = {{1, {300000}}, {2, {40000, 3}}, {2, {3, 90000}}, {3, {41, 7, 600}}};

static int64_t below(int64_t limit) {
    return lrand48() % limit;
}

static Extents random_extents(int seed) {
    if (seed < COUNT_OF(large_shapes))
        return large_shapes[seed];
    Extents extents = {.rank = (int)below(5)};
    for (int axis = 0; axis < extents.rank; axis++)
        extents.sizes[axis] = below(7) + (below(4) > 0);
    return extents;
}

// Ranges may be empty, adjacent, overlapping or out of order.
static Selection random_selection(const Extents *whole) {
    Selection selection = selection_whole(test_context, whole);
    for (int axis = 0; axis < whole->rank; axis++) {
        if (below(3) == 0)
            continue;
        int count = 1 + (int)below(3);
        Range *ranges = NEW_ARRAY(test_context, Range, count);
        for (int64_t i = 0, end = 0, size = whole->sizes[axis]; i < count; i++) {
            ranges[i].start = below(3) == 0 ? end : below(size / 2 + 1);
            ranges[i].length = below(size - ranges[i].start + 1);
            end = ranges[i].start + ranges[i].length;
        }
        selection.axes[axis].count = count;
        selection.axes[axis].ranges = ranges;
    }
    return selection;
}

static int64_t naive_index(const Selection *selection, const Extents *slice, const Extents *whole,
                           int64_t element) {
    int64_t index = 0, stride = 1;
    for (int axis = whole->rank - 1; axis >= 0; axis--) {
        int64_t position = element % slice->sizes[axis];
        const Range *range = selection->axes[axis].ranges;
        for (; position >= range->length; range++)
            position -= range->length;
        index += (range->start + position) * stride;
        stride *= whole->sizes[axis];
        element /= slice->sizes[axis];
    }
    return index;
}

static const char *write_fortran_big_endian(const Extents *whole) {
    int64_t count = extents_elements(whole);
    uint32_t *data = NEW_ARRAY(test_context, uint32_t, count);
    for (int64_t index = 0; index < count; index++) {
        int64_t place = 0, rest = index;
        for (int axis = whole->rank - 1; axis >= 0; axis--) {
            place = place * whole->sizes[axis] + rest % whole->sizes[axis];
            rest /= whole->sizes[axis];
        }
        data[place] = __builtin_bswap32((uint32_t)index);
    }
    Text header = {.context = test_context};
    text_add(&header, "{'descr': '>u4', 'fortran_order': True, 'shape': (");
    for (int axis = 0; axis < whole->rank; axis++)
        text_printf(&header, "%" PRId64 ",", whole->sizes[axis]);
    text_add(&header, ")}");
    return write_npy("a.npy", 1, text_string(&header), (Bytes){data, (size_t)count * sizeof *data});
}

// In memory, in an unaligned file, in Fortran order, and that again after saving it.
static TensorSet *store_every_way(const Extents *whole) {
    int64_t count = extents_elements(whole);
    float *indexes = NEW_ARRAY(test_context, float, count);
    for (int64_t i = 0; i < count; i++)
        indexes[i] = (float)i;
    const char *npy = write_fortran_big_endian(whole);
    TensorSet *set = tensor_set_create(test_context);
    tensor_set_add_npy(set, "saved", npy);
    tensor_set_save_like(test_context, set, NULL, scratch_path("saved"), "");
    set = open_safetensors(scratch_path("saved"));
    tensor_set_add_npy(set, "fortran", npy);
    tensor_set_add_memory(set, "memory", DTYPE_F32, whole, indexes);
    Bytes bytes = {indexes, (size_t)count * sizeof *indexes};
    tensor_set_add_safetensors(set, stored_tensor("F32", extents_text(test_context, whole), bytes)->origin);
    return set;
}

typedef struct {
    int64_t first, count, *indexes;
    Run last;
} Expected;

static void check_run(void *user, Run run) {
    Expected *expected = user;
    Run last = expected->last;
    bool longest = last.length == 0 || run.whole_start != last.whole_start + last.length;
    if (!longest || run.length <= 0 || run.slice_start != last.slice_start + last.length ||
        run.whole_start != expected->indexes[run.slice_start - expected->first])
        ck_abort_msg("a wrong run at %" PRId64, run.slice_start);
    expected->last = run;
}

static void check_read(const StoredTensor *tensor, const Selection *selection, const Expected *expected) {
    Context *scratch = context_child(test_context);
    DType declared = below(2) ? DTYPE_F32 : DTYPE_I32;
    void *values = allocate(scratch, (size_t)expected->count, (size_t)dtype_bytes(dtype_computed(declared)));
    tensor_read(scratch, tensor, selection, expected->first, expected->count, declared, values);
    for (int64_t i = 0; i < expected->count; i++)
        if ((declared == DTYPE_F32 ? (int64_t)((float *)values)[i] : ((int64_t *)values)[i]) !=
            expected->indexes[i])
            ck_abort_msg("element %" PRId64 " of '%s' is wrong", expected->first + i, tensor->name);
    context_destroy(scratch);
}

TEST(slices_equal_a_naive_loop) {
    srand48(_i);
    Extents whole = random_extents(_i);
    const TensorSet *set = store_every_way(&whole);
    for (int round = 0; round < SLICES_PER_SEED; round++) {
        Selection selection = random_selection(&whole);
        Extents slice = selection_extents(&selection);
        int64_t total = extents_elements(&slice), first = round % 2 ? below(total + 1) : 0;
        int64_t count = round % 3 ? below(total - first + 1) : total - first;
        Expected expected = {first, count, NEW_ARRAY(test_context, int64_t, count), {.slice_start = first}};
        for (int64_t i = 0; i < count; i++)
            expected.indexes[i] = naive_index(&selection, &slice, &whole, first + i);
        selection_visit(&selection, &whole, first, count, check_run, &expected);
        ck_assert_int_eq(expected.last.slice_start + expected.last.length, first + count);
        for (int i = 0; i < tensor_set_count(set); i++)
            check_read(tensor_set_at(set, i), &selection, &expected);
    }
}

static void read_four(Context *context, void *range) {
    float values[4];
    tensor_read(context, stored_tensor("F32", "[4]", (Bytes){NULL, 16}), &(Selection){1, {{1, range}}}, 0, 4,
                DTYPE_F32, values);
}

TEST(a_slice_outside_the_tensor_is_refused) {
    Range ranges[] = {{1, 4}, {-1, 4}, {0, 3}};
    for (int i = 0; i < COUNT_OF(ranges); i++)
        assert_contains(thrown_by(read_four, &ranges[i]), "outside tensor 't'");
}

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, slices_equal_a_naive_loop, 0, SEEDS);
    tcase_add_test(tests, a_slice_outside_the_tensor_is_refused);
}
