#include "runtime/io/weights.h"

#include "runtime/io/model_folder.h"

#include <fnmatch.h>
#include <math.h>
#include <sys/param.h>

enum { COMPARED_ELEMENTS = 1 << 16, SHOWN_EXTRAS = 3 };

typedef struct {
    Context *context;
    const TensorSet *set;
    Naming naming;
    Map claimed; // by stored name
} Matcher;

// Checkpoints that came from TensorFlow, as BERT's did, keep its words for a norm's parameters. The bias of
// BERT's head has two names, of which either may be stored.
static const StoredTensor *find_by_other_name(const Matcher *matcher, const char *name) {
    static const char *const endings[][2] = {{"LayerNorm.weight", "LayerNorm.gamma"},
                                             {"LayerNorm.bias", "LayerNorm.beta"},
                                             {"cls.predictions.bias", "cls.predictions.decoder.bias"},
                                             {"cls.predictions.decoder.bias", "cls.predictions.bias"}};
    for (int i = 0; i < COUNT_OF(endings); i++) {
        int kept = (int)strlen(name) - (int)strlen(endings[i][0]);
        if (ends_with(name, endings[i][0]))
            return naming_find(&matcher->naming,
                               format_string(matcher->context, "%.*s%s", kept, name, endings[i][1]));
    }
    return NULL;
}

static const StoredTensor *find(const Matcher *matcher, const WantedTensor *wanted, int name_index) {
    const char *name = wanted_name(wanted, name_index);
    const StoredTensor *tensor = wanted->needed && !wanted->optional && matcher->naming.exact_suffices
                                     ? naming_stored(&matcher->naming, name)
                                     : naming_find(&matcher->naming, name);
    return tensor ? tensor : find_by_other_name(matcher, name);
}

// Returns the tensor under the first of its names that is there.
static const StoredTensor *claim(Matcher *matcher, const WantedTensor *wanted) {
    const StoredTensor *first = NULL;
    for (int i = wanted->aliases.count; i >= 0; i--) {
        const StoredTensor *tensor = find(matcher, wanted, i);
        if (tensor) {
            map_put(&matcher->claimed, tensor->name, (void *)tensor);
            first = tensor;
        }
    }
    return first;
}

static bool is_expected_extra(const TensorSet *set, const char *name) {
    const Names *patterns = set->expected_extras;
    for (int i = 0; patterns && i < patterns->count; i++)
        if (fnmatch(patterns->items[i], name, 0) == 0)
            return true;
    return false;
}

static Names unclaimed_names(const Matcher *matcher) {
    Names names = {0};
    for (int i = 0; i < tensor_set_count(matcher->set); i++) {
        const char *name = tensor_set_at(matcher->set, i)->name;
        if (!map_get(&matcher->claimed, name) &&
            !is_expected_extra(matcher->set, unwrapped_name(matcher->context, name)))
            VEC_PUSH(matcher->context, &names, name);
    }
    return names;
}

// The length of the common start and end. Unlike an edit distance, it is not put off by a whole
// component that is renamed or added, which is how checkpoints differ.
static size_t likeness(const char *a, const char *b) {
    size_t a_length = strlen(a), b_length = strlen(b), shorter = MIN(a_length, b_length), start = 0, end = 0;
    while (start < shorter && a[start] == b[start])
        start++;
    while (start + end < shorter && a[a_length - 1 - end] == b[b_length - 1 - end])
        end++;
    return start + end;
}

static const char *nearest_unclaimed(const Matcher *matcher, const char *name, const Extents *extents) {
    Names unclaimed = unclaimed_names(matcher);
    const char *nearest = NULL;
    size_t best_score = 0;
    VEC_EACH (candidate, &unclaimed) {
        bool same_shape = extents_equal(&tensor_set_find(matcher->set, *candidate)->extents, extents);
        size_t score = 2 * likeness(name, *candidate) + same_shape;
        if (!nearest || score > best_score) {
            nearest = *candidate;
            best_score = score;
        }
    }
    return nearest;
}

static _Noreturn void throw_missing(const Matcher *matcher, const WantedTensor *wanted, int more) {
    Context *context = matcher->context;
    const char *spelt = naming_spell(&matcher->naming, wanted->name);
    Text text = {.context = context};
    text_printf(&text, "tensor '%s'", wanted->name);
    if (strcmp(spelt, wanted->name) != 0)
        text_printf(&text, " (or '%s')", spelt);
    if (wanted->aliases.count > 0)
        text_printf(&text, ", which is tied to %s,", some_names(context, &wanted->aliases, SHOWN_EXTRAS));
    text_printf(&text, " is missing from %s", tensor_set_origin(matcher->set));
    if (more > 0)
        text_printf(&text, ", and so %s %d more", more == 1 ? "is" : "are", more);
    const char *nearest = nearest_unclaimed(matcher, spelt, &wanted->extents);
    if (nearest)
        text_printf(&text, "; the nearest unused name is '%.200s'", nearest);
    throw_error(context, "%s", text_string(&text));
}

static void check_fit(Context *context, const WantedTensor *wanted, const StoredTensor *tensor) {
    tensor_is_float(context, tensor);
    const Extents *stored = &tensor->extents;
    if (extents_equal(stored, &wanted->extents))
        return;
    bool transposed = stored->rank == 2 &&
                      extents_equal(&(Extents){2, {stored->sizes[1], stored->sizes[0]}}, &wanted->extents);
    throw_error(context, "tensor '%s' in %s has the shape %s, but the model needs %s%s", tensor->name,
                tensor->origin, extents_text(context, stored), extents_text(context, &wanted->extents),
                transposed ? "; that is its transpose: linear stores [out, in], and conv1d stores [in, out]"
                           : "");
}

static bool same_values(const void *a, const void *b, int64_t count, DType declared) {
    if (memcmp(a, b, (size_t)(count * dtype_bytes(dtype_computed(declared)))) == 0)
        return true;
    if (!dtype_is_float(declared))
        return false;
    const float *x = a, *y = b;
    for (int64_t i = 0; i < count; i++)
        if (x[i] != y[i] && !(isnan(x[i]) && isnan(y[i])))
            return false;
    return true;
}

// They have the same shape.
static bool same_tensors(Context *context, const StoredTensor *a, const StoredTensor *b, DType declared) {
    Context *comparing = context_child(context);
    Selection whole = selection_whole(comparing, &a->extents);
    int64_t total = extents_elements(&a->extents), capacity = MIN(total, COMPARED_ELEMENTS);
    void *a_values = NEW_ARRAY(comparing, int64_t, capacity),
         *b_values = NEW_ARRAY(comparing, int64_t, capacity);
    bool same = true;
    for (int64_t first = 0; same && first < total; first += capacity) {
        int64_t count = MIN(capacity, total - first);
        tensor_read(comparing, a, &whole, first, count, declared, a_values);
        tensor_read(comparing, b, &whole, first, count, declared, b_values);
        same = same_values(a_values, b_values, count, declared);
    }
    context_destroy(comparing);
    return same;
}

bool weights_differ(Context *context, const TensorSet *set, const char *first, const char *second) {
    WantedTensor wanted = {first, .needed = true};
    Naming naming = naming_choose(context, set, &wanted, 1);
    const StoredTensor *a = naming_find(&naming, first), *b = naming_find(&naming, second);
    return a && b && !(extents_equal(&a->extents, &b->extents) && same_tensors(context, a, b, DTYPE_F32));
}

static void check_every_name(const Matcher *matcher, const WantedTensor *wanted, const StoredTensor *chosen) {
    for (int i = 0; i <= wanted->aliases.count; i++) {
        const StoredTensor *tensor = find(matcher, wanted, i);
        if (tensor)
            check_fit(matcher->context, wanted, tensor);
        if (tensor && tensor != chosen && !same_tensors(matcher->context, chosen, tensor, wanted->declared))
            throw_error(
                matcher->context,
                "the model has '%s' and '%s' tied, but their values in %s differ; remove the tie from "
                "the model, with -D tied=false if it is from Hugging Face, or one of them from the file",
                chosen->name, tensor->name, chosen->origin);
    }
}

// Skipping one of these would leave its layer's weight meaning something else.
static void refuse_modifier(const Matcher *matcher, const char *name) {
    static const struct {
        const char *mark, *role, *advice;
        bool spares_codes; // the caller refuses them, and knows more about them
    } modifiers[] = {
        {".lora_", "is part of an adapter for", ADAPTER_ADVICE, false},
        {".ia3_l", "is part of an adapter for", ADAPTER_ADVICE, false},
        {".weight_scale", "holds scales for", "use the unquantized model", true},
    };
    Context *context = matcher->context;
    for (int i = 0; i < COUNT_OF(modifiers); i++) {
        const char *end = strstr(name, modifiers[i].mark);
        const StoredTensor *weight =
            end ? map_get(&matcher->claimed, format_string(context, "%.*s.weight", (int)(end - name), name))
                : NULL;
        if (weight && (element_facts[weight->storage->type].is_float || !modifiers[i].spares_codes))
            throw_error(context, "tensor '%.200s' in %s %s '%s', and the model does not apply it; %s", name,
                        weight->origin, modifiers[i].role, weight->name, modifiers[i].advice);
    }
}

static void give_notices(const Matcher *matcher, Names extras) {
    const Naming *naming = &matcher->naming;
    const char *origin = tensor_set_origin(matcher->set);
    if (naming->prefix && !naming->exact_suffices && !matcher->set->expected_extras)
        notify(matcher->context, "the names in %s %s the prefix '%s'", origin,
               naming->file_has_it ? "have" : "lack", naming->prefix);
    if (extras.count > 0)
        notify(matcher->context, "skipping %d tensor%s of %s that the model does not use: %s", extras.count,
               extras.count == 1 ? "" : "s", origin, some_names(matcher->context, &extras, SHOWN_EXTRAS));
}

const StoredTensor **weights_match(Context *context, const TensorSet *set, const WantedTensor *wanted,
                                   int count) {
    const StoredTensor **matches = NEW_ARRAY(context, const StoredTensor *, count);
    Context *scratch = context_child(context);
    Matcher matcher = {scratch, set, naming_choose(scratch, set, wanted, count), {.context = scratch}};
    const WantedTensor *first_missing = NULL;
    int missing = 0;
    for (int i = 0; i < count; i++) {
        const StoredTensor *tensor = claim(&matcher, &wanted[i]);
        matches[i] = wanted[i].needed ? tensor : NULL;
        if (wanted[i].needed && !wanted[i].optional && !tensor && missing++ == 0)
            first_missing = &wanted[i];
    }
    if (first_missing)
        throw_missing(&matcher, first_missing, missing - 1);
    for (int i = 0; i < count; i++)
        if (matches[i])
            check_every_name(&matcher, &wanted[i], matches[i]);
    Names extras = unclaimed_names(&matcher);
    VEC_EACH (extra, &extras)
        refuse_modifier(&matcher, *extra);
    give_notices(&matcher, extras);
    context_destroy(scratch);
    return matches;
}
