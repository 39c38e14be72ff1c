// Shapes of stored tensors, and the runs of elements that make up a slice.
#include "runtime/io/tensors.h"

#include <inttypes.h>
#include <sys/param.h>

int64_t extents_elements(const Extents *extents) {
    int64_t elements = 1;
    for (int axis = 0; axis < extents->rank; axis++)
        elements *= extents->sizes[axis];
    return elements;
}

bool extents_equal(const Extents *a, const Extents *b) {
    return a->rank == b->rank && memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof *a->sizes) == 0;
}

Extents extents_position(Extents extents, int64_t index) {
    for (int axis = extents.rank - 1; axis >= 0; axis--) {
        int64_t size = extents.sizes[axis];
        extents.sizes[axis] = index % size;
        index /= size;
    }
    return extents;
}

const char *numbers_text(Context *context, const int64_t *numbers, int count) {
    Text text = {.context = context};
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%" PRId64, i ? ", " : "", numbers[i]);
    return format_string(context, "[%s]", text_string(&text));
}

const char *extents_text(Context *context, const Extents *extents) {
    return numbers_text(context, extents->sizes, extents->rank);
}

Selection selection_whole(Context *context, const Extents *extents) {
    Selection selection = {.rank = extents->rank};
    Range *ranges = NEW_ARRAY(context, Range, extents->rank);
    for (int axis = 0; axis < extents->rank; axis++) {
        ranges[axis].length = extents->sizes[axis];
        selection.axes[axis].count = 1;
        selection.axes[axis].ranges = &ranges[axis];
    }
    return selection;
}

Extents selection_extents(const Selection *selection) {
    Extents extents = {.rank = selection->rank};
    for (int axis = 0; axis < selection->rank; axis++)
        for (int i = 0; i < selection->axes[axis].count; i++)
            extents.sizes[axis] += selection->axes[axis].ranges[i].length;
    return extents;
}

int64_t selection_count_before(const Selection *selection, const Extents *whole, int64_t index) {
    Extents slice = selection_extents(selection);
    if (index == extents_elements(whole))
        return extents_elements(&slice);
    int64_t count = 0, stride = 1;
    for (int axis = selection->rank - 1; axis >= 0; axis--) {
        int64_t position = index % whole->sizes[axis], below = 0;
        bool selected = false;
        for (int i = 0; i < selection->axes[axis].count; i++) {
            Range range = selection->axes[axis].ranges[i];
            below += MIN(MAX(position - range.start, 0), range.length);
            selected |= position >= range.start && position < range.start + range.length;
        }
        count = below * stride + (selected ? count : 0);
        stride *= slice.sizes[axis];
        index /= whole->sizes[axis];
    }
    return count;
}

static bool takes_whole_axis(const Selection *selection, int axis, int64_t size) {
    int64_t end = 0;
    for (int i = 0; i < selection->axes[axis].count; i++) {
        Range range = selection->axes[axis].ranges[i];
        if (range.length > 0 && range.start != end)
            return false;
        end += range.length;
    }
    return end == size;
}

typedef struct {
    const Selection *selection;
    int last_cut_axis; // the axes after it are taken whole
    int64_t whole_strides[MAX_AXES], slice_strides[MAX_AXES];
    int64_t first, end;
    Run pending; // held back, since the next run may continue it
    void (*visit)(void *user, Run run);
    void *user;
} SliceWalk;

static void add_run(SliceWalk *walk, Run run) {
    if (walk->pending.length > 0 && walk->pending.whole_start + walk->pending.length == run.whole_start) {
        walk->pending.length += run.length;
        return;
    }
    if (walk->pending.length > 0)
        walk->visit(walk->user, walk->pending);
    walk->pending = run;
}

static void walk_axis(SliceWalk *walk, int axis, int64_t whole_start, int64_t slice_start) {
    int64_t whole_stride = walk->whole_strides[axis], slice_stride = walk->slice_strides[axis];
    for (int i = 0; i < walk->selection->axes[axis].count && slice_start < walk->end; i++) {
        Range range = walk->selection->axes[axis].ranges[i];
        int64_t range_start = whole_start + range.start * whole_stride;
        // The wanted elements of this range, counted from its start.
        int64_t from = MAX(walk->first - slice_start, 0);
        int64_t to = MIN(walk->end - slice_start, range.length * slice_stride);
        if (from < to && axis == walk->last_cut_axis)
            add_run(walk, (Run){range_start + from, slice_start + from, to - from});
        else if (from < to)
            for (int64_t step = from / slice_stride; step * slice_stride < to; step++)
                walk_axis(walk, axis + 1, range_start + step * whole_stride,
                          slice_start + step * slice_stride);
        slice_start += range.length * slice_stride;
    }
}

void selection_visit(const Selection *selection, const Extents *whole, int64_t first, int64_t count,
                     void (*visit)(void *user, Run run), void *user) {
    if (count <= 0)
        return;
    SliceWalk walk = {selection,      .last_cut_axis = -1, .first = first, .end = first + count,
                      .visit = visit, .user = user};
    Extents slice = selection_extents(selection);
    int64_t whole_stride = 1, slice_stride = 1;
    for (int axis = selection->rank - 1; axis >= 0; axis--) {
        if (walk.last_cut_axis < 0 && !takes_whole_axis(selection, axis, whole->sizes[axis]))
            walk.last_cut_axis = axis;
        walk.whole_strides[axis] = whole_stride;
        walk.slice_strides[axis] = slice_stride;
        whole_stride *= whole->sizes[axis];
        slice_stride *= slice.sizes[axis];
    }
    if (walk.last_cut_axis < 0)
        walk.pending = (Run){first, first, count};
    else
        walk_axis(&walk, 0, 0, 0);
    if (walk.pending.length > 0)
        visit(user, walk.pending);
}
