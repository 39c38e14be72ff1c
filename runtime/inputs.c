#include "runtime/inputs.h"

#include "runtime/host_memory.h"
#include "runtime/random.h"

#include <sys/param.h>

int64_t *preset_dims(Context *context, const Executable *executable) {
    int64_t *dims = NEW_ARRAY(context, int64_t, executable->dims.count);
    for (int i = 0; i < executable->dims.count; i++)
        dims[i] = executable->dims.items[i].preset;
    return dims;
}

void throw_missing_input(Context *context, const Executable *executable, const Port *port,
                         const TensorSet *inputs) {
    const char *input = input_text(context, executable, port);
    Suggestion suggestion = {.wanted = port->name};
    for (int i = 0; i < tensor_set_count(inputs); i++)
        suggestion_offer(&suggestion, tensor_set_at(inputs, i)->name);
    const char *near = suggestion.best ? format_string(context, ", which has %s", suggestion.best) : "";
    if (tensor_set_count(inputs) == 0)
        throw_error(context, "the input %s is missing; give it with --inputs FILE or --input %s=FILE.npy",
                    input, port->name);
    throw_error(context, "the input %s is missing from %s%s", input, tensor_set_origin(inputs), near);
}

static _Noreturn void throw_misfit(Context *context, const Port *port, const StoredTensor *tensor,
                                   const char *dims) {
    throw_error(context, "the input %s is %s in %s, but the model takes %s%s%s", tensor->name,
                extents_text(context, &tensor->extents), tensor->origin, port->shape, dims[0] ? " with " : "",
                dims);
}

void bind_dims(const Executable *executable, const Port *port, const Extents *extents, int64_t *dims) {
    for (int axis = 0; extents->rank == port->rank && axis < port->rank; axis++) {
        const Formula *formula = &executable->formulas.items[port->sizes[axis]];
        if (formula->kind == FORMULA_DIM && dims[formula->number] < 0)
            dims[formula->number] = extents->sizes[axis];
    }
}

int64_t *check_inputs(Context *context, const Executable *executable, const TensorSet *inputs) {
    int64_t *dims = preset_dims(context, executable);
    check_input_names(context, executable, inputs);
    VEC_EACH (port, &executable->inputs) {
        const StoredTensor *tensor = find_given(executable, port, inputs);
        if (!tensor && input_is_required(executable, port))
            throw_missing_input(context, executable, port, inputs);
        if (!tensor || !input_is_read(executable, port))
            continue;
        if (tensor->extents.rank != port->rank)
            throw_misfit(context, port, tensor, "");
        bind_dims(executable, port, &tensor->extents, dims);
    }
    // An input whose values are not needed may still be the one that gives a dim.
    VEC_EACH (port, &executable->inputs) {
        const StoredTensor *tensor = find_given(executable, port, inputs);
        if (tensor)
            bind_dims(executable, port, &tensor->extents, dims);
    }
    Evaluation evaluation = evaluate_formulas(context, executable, dims, 0);
    VEC_EACH (port, &executable->inputs) {
        const StoredTensor *tensor = find_given(executable, port, inputs);
        if (!tensor || !input_is_read(executable, port))
            continue;
        Extents wanted = port_extents(context, &evaluation, port);
        if (!extents_equal(&wanted, &tensor->extents))
            throw_misfit(context, port, tensor, dims_text(context, executable, dims));
    }
    return dims;
}

static int64_t id_limit(Context *context, const Evaluation *evaluation, int input) {
    int64_t limit = INT64_MAX;
    VEC_EACH (guard, &evaluation->executable->guards)
        if (guard->input == input)
            limit = MIN(limit, formula_value(context, evaluation, guard->count));
    return limit == INT64_MAX ? 2 : MAX(limit, 1);
}

int64_t *sample_dims(Context *context, const Executable *executable) {
    int64_t *dims = preset_dims(context, executable);
    // Even and all different, so that they can be halved and a swap of two shows.
    for (int i = 0; i < executable->dims.count; i++)
        dims[i] = dims[i] < 0 ? 4 + 2 * i : dims[i];
    return dims;
}

void add_random_inputs(Context *context, const Executable *executable, const int64_t *dims, uint64_t seed,
                       TensorSet *inputs) {
    Evaluation evaluation = evaluate_formulas(context, executable, dims, 0);
    for (int i = 0; i < executable->inputs.count; i++) {
        const Port *port = &executable->inputs.items[i];
        const InputRule *rule = find_input_rule(&executable->input_rules, port->name);
        if (rule_gives_positions(rule))
            continue;
        Extents extents = port_extents(context, &evaluation, port);
        // A mask must have zeros to hide anything.
        DType dtype = rule && rule->kind == RULE_ONES ? DTYPE_I64 : dtype_computed(port->declared);
        int64_t count = extents_elements(&extents);
        host_require_room(context, count * dtype_bytes(dtype));
        void *values = allocate(context, (size_t)count, (size_t)dtype_bytes(dtype));
        if (dtype_is_float(dtype))
            random_normal(random_key(seed, port->name), 0, count, 1, values);
        else
            random_integers(random_key(seed, port->name), count, id_limit(context, &evaluation, i), values);
        tensor_set_add_memory(inputs, port->name, dtype, &extents, values);
    }
}
