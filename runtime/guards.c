#include "runtime/inputs.h"

#include "runtime/host_memory.h"

#include <inttypes.h>

static bool starts_with_batch(const Executable *executable, const Port *ids) {
    VEC_EACH (input, &executable->inputs)
        if (input->buffer != NO_BUFFER && input->rank > 0 && ids->rank > 0 &&
            input->sizes[0] == ids->sizes[0])
            return true;
    return false;
}

static void inspect(Context *context, const Evaluation *evaluation, const Guard *guard, const char *name,
                    const int64_t *ids, IdFindings *findings) {
    Extents extents = port_extents(context, evaluation, &guard->computed);
    int64_t limit = formula_value(context, evaluation, guard->count), count = extents_elements(&extents),
            ignored = 0;
    for (int64_t i = 0; i < count && !findings->error; i++) {
        if (guard->has_ignored && ids[i] == guard->ignored) {
            ignored++;
        } else if (ids[i] < 0 || ids[i] >= limit) {
            Extents position = extents_position(extents, i);
            findings->sample =
                starts_with_batch(evaluation->executable, &guard->computed) ? position.sizes[0] : -1;
            findings->error = format_string(
                context, "%s: error: %s%s is %" PRId64 ", but %s takes ids from 0 to %" PRId64 "%s",
                guard->site, name, extents_text(context, &position), ids[i], guard->user, limit - 1,
                guard->has_ignored ? format_string(context, ", or %" PRId64, guard->ignored) : "");
        }
    }
    if (count > 0 && ignored == count && !findings->notice)
        findings->notice = format_string(context, "all of %s is ignored, so the cross_entropy at %s is 0",
                                         name, guard->site);
}

IdFindings check_input_ids(Context *context, const Evaluation *evaluation, const TensorSet *inputs) {
    const Executable *executable = evaluation->executable;
    IdFindings findings = {0};
    VEC_EACH (guard, &executable->guards) {
        if (guard->input < 0)
            continue;
        Context *work = context_child(context);
        const StoredTensor *tensor = find_given(executable, &executable->inputs.items[guard->input], inputs);
        inspect(context, evaluation, guard, tensor->name, tensor_read_whole(work, tensor, DTYPE_I64),
                &findings);
        context_destroy(work);
    }
    return findings;
}

int64_t **computed_ids_allocate(Context *context, const Evaluation *evaluation) {
    const Executable *executable = evaluation->executable;
    int64_t **ids = NULL;
    for (int i = 0; i < executable->guards.count; i++) {
        if (executable->guards.items[i].input >= 0)
            continue;
        Extents extents = port_extents(context, evaluation, &executable->guards.items[i].computed);
        ids = ids ? ids : NEW_ARRAY(context, int64_t *, executable->guards.count);
        ids[i] = host_allocate(context, extents_elements(&extents) * dtype_bytes(DTYPE_I64));
    }
    return ids;
}

void computed_ids_expect(Rank *rank) {
    VEC_EACH (guard, &rank->executable->guards)
        if (guard->input < 0)
            rank_expect(rank, &guard->computed);
}

static bool comes_from_outside(const Executable *executable, int buffer) {
    VEC_EACH (port, &executable->inputs)
        if (port->buffer == buffer)
            return true;
    return buffer == executable->controls || buffer == executable->random ||
           executable->buffers.items[buffer].arena != ARENA_WORK;
}

bool computed_ids_are_fixed(const Executable *executable) {
    VEC_EACH (guard, &executable->guards)
        if (guard->input < 0 && comes_from_outside(executable, guard->computed.buffer))
            return false;
    VEC_EACH (segment, &executable->segments)
        for (int i = segment->first_step; i < segment->end_step && segment->routine == ROUTINE_CHECK; i++)
            VEC_EACH (address, &executable->steps.items[i].addresses)
                if (comes_from_outside(executable, address->buffer))
                    return false;
    return true;
}

// Whether the processes of a job can tell from their pieces that the whole has nothing to report.
static bool has_nothing_to_report(Rank *rank, const Guard *guard, int64_t *room) {
    enum { HAS_BAD = 1, HAS_GOOD = 2 };
    Context *work = context_child(rank->context);
    Selection selection = port_selection(work, &rank->evaluation, &guard->computed);
    Extents piece = selection_extents(&selection);
    int64_t limit = formula_value(work, &rank->evaluation, guard->count), count = extents_elements(&piece);
    rank_fetch_piece(rank, &guard->computed, room);
    unsigned found = 0;
    for (int64_t i = 0; i < count; i++)
        if (!guard->has_ignored || room[i] != guard->ignored)
            found |= room[i] < 0 || room[i] >= limit ? HAS_BAD : HAS_GOOD;
    found = job_any(work, rank->job, found, "the check of ids");
    context_destroy(work);
    return found == HAS_GOOD;
}

void computed_ids_fetch(Rank *rank, int64_t **ids) {
    for (int i = 0; ids && i < rank->executable->guards.count; i++) {
        const Guard *guard = &rank->executable->guards.items[i];
        if (ids[i] && rank->job && has_nothing_to_report(rank, guard, ids[i]))
            ids[i] = NULL;
        if (ids[i])
            rank_fetch_for_all(rank, &guard->computed, ids[i]);
    }
}

IdFindings check_computed_ids(Context *context, const Evaluation *evaluation, int64_t *const *ids) {
    IdFindings findings = {0};
    const Guard *guards = evaluation->executable->guards.items;
    for (int i = 0; ids && i < evaluation->executable->guards.count; i++)
        if (ids[i])
            inspect(context, evaluation, &guards[i], guards[i].computed.name, ids[i], &findings);
    return findings;
}

void report_ids(Context *context, IdFindings findings) {
    if (findings.error)
        throw_message(context, STATUS_FAILED, findings.error);
    if (findings.notice)
        notify(context, "%s", findings.notice);
}
