// Applies a model's InputRules to the tensors that a user gives.
#include "runtime/inputs.h"

#include "runtime/host_memory.h"

#include <inttypes.h>
#include <sys/param.h>

enum {
    COMPARED_AT_ONCE = 1 << 14,
    MOST_COMPARED = 1 << 24, // so that a large file is not read twice
    LEAST_COPIES = 2,        // one target may be its own id by chance
};

static const InputRule *rule_of(const Executable *executable, const Port *port) {
    return find_input_rule(&executable->input_rules, port->name);
}

void check_input_names(Context *context, const Executable *executable, const TensorSet *given) {
    VEC_EACH (rule, &executable->input_rules) {
        const StoredTensor *tensor = tensor_set_find(given, rule->name);
        if (tensor && rule->kind == RULE_REFUSED)
            throw_error(context, "the model refuses %s, which is in %s: %.300s", rule->name, tensor->origin,
                        rule->other);
        if (tensor && rule_other_name(rule) && tensor_set_find(given, rule->other))
            throw_error(context, "%s has both %s and %s, but one takes the place of the other; remove one",
                        tensor_set_origin(given), rule->name, rule->other);
    }
}

const StoredTensor *find_given(const Executable *executable, const Port *port, const TensorSet *given) {
    const char *other = rule_other_name(rule_of(executable, port));
    const StoredTensor *tensor = other ? tensor_set_find(given, other) : NULL;
    return tensor ? tensor : tensor_set_find(given, port->name);
}

bool input_is_read(const Executable *executable, const Port *port) {
    VEC_EACH (rule, &executable->input_rules)
        if (rule->kind == RULE_CONSECUTIVE &&
            (strcmp(rule->name, port->name) == 0 || (rule->other && strcmp(rule->other, port->name) == 0)))
            return true;
    return port->buffer != NO_BUFFER;
}

bool input_is_required(const Executable *executable, const Port *port) {
    const InputRule *rule = rule_of(executable, port);
    const Recipe *recipe = &executable->recipe;
    if (port->buffer == NO_BUFFER || rule_gives_values(rule))
        return false;
    return !rule || recipe->trains ||
           (recipe->gradient == GRADIENT_OF_OUTPUT && names_contain(&rule->outputs, recipe->differentiated));
}

const char *input_text(Context *context, const Executable *executable, const Port *port) {
    const char *other = rule_other_name(rule_of(executable, port));
    return format_string(context, "%s: %s%s%s", port->name, dtype_name(port->declared), port->shape,
                         other ? format_string(context, " (or %s)", other) : "");
}

const Port *absent_input_behind(const Executable *executable, const char *output, const TensorSet *given) {
    VEC_EACH (port, &executable->inputs) {
        const InputRule *rule = rule_of(executable, port);
        if (rule && names_contain(&rule->outputs, output) && !find_given(executable, port, given))
            return port;
    }
    return NULL;
}

static int64_t row_length(const Extents *extents) {
    return extents->rank ? extents->sizes[extents->rank - 1] : 1;
}

static void add_shifted(Context *context, TensorSet *inputs, const InputRule *rule, const Port *port,
                        const StoredTensor *source) {
    int64_t *values = tensor_read_whole(context, source, port->declared);
    int64_t length = row_length(&source->extents), count = extents_elements(&source->extents);
    for (int64_t *row = values; row < values + count; row += length) {
        memmove(row, row + 1, (size_t)(length - 1) * sizeof *row);
        row[length - 1] = rule->number;
    }
    tensor_set_add_memory(inputs, port->name, DTYPE_I64, &source->extents, values);
}

static void add_default(Context *context, TensorSet *inputs, const InputRule *rule, const Port *port,
                        Extents extents) {
    int64_t length = row_length(&extents), count = extents_elements(&extents);
    host_require_room(context, count * dtype_bytes(DTYPE_I64));
    int64_t *values = NEW_ARRAY(context, int64_t, count);
    bool counts = rule_gives_positions(rule);
    for (int64_t *row = values; row < values + count; row += length)
        for (int64_t i = 0; i < length; i++)
            row[i] = counts ? i : rule->kind == RULE_ONES;
    tensor_set_add_memory(inputs, port->name, DTYPE_I64, &extents, values);
}

const TensorSet *complete_inputs(Context *context, const Evaluation *evaluation, const TensorSet *given) {
    const Executable *executable = evaluation->executable;
    if (executable->input_rules.count == 0)
        return given;
    TensorSet *inputs = tensor_set_create(context);
    for (int i = 0; i < tensor_set_count(given); i++) {
        const StoredTensor *tensor = tensor_set_at(given, i);
        tensor_set_insert(inputs, tensor->name, tensor->origin, tensor->storage);
    }
    VEC_EACH (port, &executable->inputs) {
        const InputRule *rule = rule_of(executable, port);
        if (!rule || port->buffer == NO_BUFFER || tensor_set_find(given, port->name))
            continue;
        const StoredTensor *source = find_given(executable, port, given);
        if (!source)
            add_default(context, inputs, rule, port, port_extents(context, evaluation, port));
        else if (rule->kind == RULE_SHIFTED)
            add_shifted(context, inputs, rule, port, source);
        else
            tensor_set_insert(inputs, port->name, source->origin, source->storage);
    }
    return inputs;
}

// The tensor of that name if it has the extents of `model`, or else NULL. Either may be NULL.
static const StoredTensor *find_alike(const TensorSet *inputs, const char *name, const StoredTensor *model) {
    const StoredTensor *tensor = name && model ? tensor_set_find(inputs, name) : NULL;
    return tensor && extents_equal(&tensor->extents, &model->extents) ? tensor : NULL;
}

static const InputRule *rule_of_kind(const Executable *executable, InputRuleKind kind) {
    VEC_EACH (rule, &executable->input_rules)
        if (rule->kind == kind)
            return rule;
    return NULL;
}

// Padding at the start sees no key, so its position changes nothing. That of later padding changes only its
// own logits, which are right if the program reads the positions, and mean nothing if they have no target.
static IdFindings find_restart(Context *context, const Executable *executable, const InputRule *rule,
                               const TensorSet *inputs, const TensorSet *given) {
    const StoredTensor *tensor = tensor_set_find(inputs, rule->name);
    const Extents *extents = &tensor->extents;
    const Port *port = find_port(&executable->inputs, rule->name);
    const InputRule *loss = rule_of_kind(executable, RULE_NEXT_IDS);
    const Port *judged = loss ? find_port(&executable->inputs, loss->name) : NULL;
    bool has_targets = judged ? judged->buffer != NO_BUFFER && find_given(executable, judged, given)
                              : executable->recipe.trains;
    bool frees_padding = !has_targets || (port && port->buffer != NO_BUFFER);
    const int64_t *positions = tensor_read_whole(context, tensor, DTYPE_I64);
    const StoredTensor *given_targets = find_alike(inputs, loss ? loss->name : NULL, tensor),
                       *given_mask = find_alike(inputs, rule->other, tensor);
    const int64_t *targets = given_targets ? tensor_read_whole(context, given_targets, DTYPE_I64) : NULL;
    const float *mask = given_mask ? tensor_read_whole(context, given_mask, DTYPE_F32) : NULL;
    int64_t length = row_length(extents), count = extents_elements(extents);
    for (int64_t row = 0; row < count; row += length) {
        int64_t first = row;
        while (mask && first < row + length && mask[first] == 0)
            first++;
        for (int64_t i = first + 1; i < row + length; i++) {
            bool is_free = mask && mask[i] == 0 && (frees_padding || (targets && targets[i] == loss->number));
            int64_t wanted = (int64_t)((uint64_t)positions[first] + (uint64_t)(i - first));
            if (is_free || positions[i] == wanted)
                continue;
            Extents place = extents_position(*extents, i);
            return (IdFindings){
                format_string(
                    context,
                    "%s%s is %" PRId64 " and not %" PRId64
                    ", but the model cannot follow positions that restart or skip; give each document "
                    "a sample of its own, or leave %s out to count each sample's positions from 0",
                    rule->name, extents_text(context, &place), positions[i], wanted, rule->name),
                .sample = extents->rank > 1 ? place.sizes[0] : -1};
        }
    }
    return (IdFindings){0};
}

IdFindings check_positions(Context *context, const Executable *executable, const TensorSet *inputs,
                           const TensorSet *given) {
    IdFindings findings = {0};
    VEC_EACH (rule, &executable->input_rules)
        if (!findings.error && rule->kind == RULE_CONSECUTIVE && tensor_set_find(given, rule->name))
            findings = find_restart(context, executable, rule, inputs, given);
    return findings;
}

// How many targets are their own id and not the next one; or 0, as soon as one is not its own id. In a run
// of equal ids, the right targets are equal to them too, and so show nothing.
static int64_t count_copies(Context *context, const StoredTensor *ids, const StoredTensor *targets,
                            int64_t ignored) {
    Selection whole = selection_whole(context, &ids->extents);
    int64_t length = row_length(&ids->extents), count = MIN(extents_elements(&ids->extents), MOST_COMPARED);
    int64_t most = MIN(count, COMPARED_AT_ONCE), copies = 0;
    int64_t *own = NEW_ARRAY(context, int64_t, most + 1), *wanted = NEW_ARRAY(context, int64_t, most);
    for (int64_t first = 0; first < count; first += most) {
        int64_t compared = MIN(most, count - first), known = MIN(most + 1, count - first);
        tensor_read(context, ids, &whole, first, known, DTYPE_I64, own);
        tensor_read(context, targets, &whole, first, compared, DTYPE_I64, wanted);
        for (int64_t i = 0; i < compared; i++) {
            if (wanted[i] == ignored)
                continue;
            if (wanted[i] != own[i])
                return 0;
            copies += (first + i + 1) % length != 0 && i + 1 < known && own[i + 1] != own[i];
        }
    }
    return copies;
}

static void require_shifted_targets(Context *context, const Executable *executable, const TensorSet *given) {
    const InputRule *rule = rule_of_kind(executable, RULE_NEXT_IDS);
    const Port *port = rule ? find_port(&executable->inputs, rule->name) : NULL;
    if (!port || port->buffer == NO_BUFFER)
        return;
    const StoredTensor *ids = tensor_set_find(given, rule->other),
                       *targets = find_alike(given, rule->name, ids);
    if (!targets)
        return;
    Context *work = context_scope(context);
    int64_t copies = count_copies(work, ids, targets, rule->number);
    context_destroy(work);
    const InputRule *stated = rule_of(executable, port);
    if (copies >= LEAST_COPIES)
        throw_error(context,
                    "%s in %s equals %s wherever it is not %" PRId64
                    ", but a causal model has already seen that id; %smove %s one place to the left, so that "
                    "each is the next id",
                    rule->name, targets->origin, rule->other, rule->number,
                    stated && stated->kind == RULE_SHIFTED
                        ? format_string(context, "name it %s, which is shifted for you, or ", stated->other)
                        : "",
                    rule->name);
}

// Padding at the end of a row, and positions that count from 0, change nothing for the other tokens.
static void require_nothing_dropped(Context *context, const InputRule *rule, const TensorSet *given) {
    const StoredTensor *ids = tensor_set_find(given, INPUT_IDS), *mask = find_alike(given, rule->name, ids),
                       *positions = find_alike(given, rule->other, ids);
    if (!mask && !positions)
        return;
    const Extents *extents = &ids->extents;
    Context *work = context_scope(context);
    Selection whole = selection_whole(work, extents);
    int64_t length = row_length(extents), count = extents_elements(extents),
            most = MIN(count, COMPARED_AT_ONCE);
    float *shown = NEW_ARRAY(work, float, most);
    int64_t *places = NEW_ARRAY(work, int64_t, most), wanted = 0;
    for (int64_t i = 0; i < count; i++) {
        if (mask && i % most == 0)
            tensor_read(work, mask, &whole, i, MIN(most, count - i), DTYPE_F32, shown);
        if (positions && i % most == 0)
            tensor_read(work, positions, &whole, i, MIN(most, count - i), DTYPE_I64, places);
        wanted = i % length ? wanted : 0;
        if (mask && shown[i % most] == 0)
            continue;
        bool follows_padding = wanted != i % length;
        if (follows_padding || (positions && places[i % most] != wanted)) {
            Extents place = extents_position(*extents, i);
            throw_error(work,
                        "%s%s in %s %s, but the model has no such input, and would drop it; declare it in "
                        "the source, or leave it out",
                        follows_padding ? rule->name : rule->other, extents_text(work, &place),
                        tensor_set_origin(given),
                        follows_padding ? "shows a token after padding"
                                        : "is not the token's place in its row");
        }
        wanted++;
    }
    context_destroy(work);
}

void check_causal_inputs(Context *context, const Executable *executable, const TensorSet *given) {
    require_shifted_targets(context, executable, given);
    const InputRule *unpadded = rule_of_kind(executable, RULE_UNPADDED);
    if (unpadded)
        require_nothing_dropped(context, unpadded, given);
}
