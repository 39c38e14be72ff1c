// Each pair of names that differ by a prefix is a vote for it, so the time is linear in the names.
#include "runtime/io/weights.h"

enum { LONGEST_PREFIX = 256 };

typedef struct {
    const char *prefix;
    bool file_has_it;
    int found;  // wanted tensors
    int gained; // of those, the ones that exact names do not find
} PrefixCandidate;

typedef struct {
    Naming naming;
    const WantedTensor *wanted;
    bool *found_exactly;
    int exact_count;
    Map by_prefix[2]; // by file_has_it
    Map tied_votes;
    VEC(PrefixCandidate *) candidates;
} PrefixSearch;

// torch.compile, activation checkpointing and FSDP put these into the names of whatever module they wrap.
const char *unwrapped_name(Context *context, const char *name) {
    static const char *const wrappers[] = {"_orig_mod.", "_checkpoint_wrapped_module.",
                                           "_fsdp_wrapped_module."};
    Text text = {.context = context};
    const char *kept = name;
    for (const char *part = name, *dot; (dot = strchr(part, '.')); part = dot + 1) {
        for (int i = 0; i < COUNT_OF(wrappers); i++) {
            if (starts_with(part, wrappers[i])) {
                text_append(&text, kept, (size_t)(part - kept));
                kept = dot + 1;
            }
        }
    }
    if (kept == name)
        return name;
    text_add(&text, kept);
    return text_string(&text);
}

static void unwrap_names(Naming *naming) {
    for (int i = 0; i < tensor_set_count(naming->set); i++) {
        const StoredTensor *tensor = tensor_set_at(naming->set, i);
        const char *name = unwrapped_name(naming->context, tensor->name);
        if (name == tensor->name)
            continue;
        const StoredTensor *other = map_get(&naming->unwrapped, name);
        if (other)
            throw_error(naming->context,
                        "'%.200s' and '%.200s' in %s are both '%.200s'; keep only one of them", other->name,
                        tensor->name, tensor_set_origin(naming->set), name);
        map_put(&naming->unwrapped, name, (void *)tensor);
    }
}

const StoredTensor *naming_stored(const Naming *naming, const char *name) {
    const StoredTensor *tensor = tensor_set_find(naming->set, name);
    return tensor ? tensor : map_get(&naming->unwrapped, name);
}

const char *naming_spell(const Naming *naming, const char *name) {
    if (!naming->prefix)
        return name;
    if (naming->file_has_it)
        return format_string(naming->context, "%s%s", naming->prefix, name);
    return starts_with(name, naming->prefix) ? name + strlen(naming->prefix) : name;
}

// A tensor that the model wants under its exact name stands in for no other.
static const StoredTensor *find_spare(const Naming *naming, const char *name) {
    return map_get(&naming->wanted_by_name, name) ? NULL : naming_stored(naming, name);
}

const StoredTensor *naming_find(const Naming *naming, const char *name) {
    const StoredTensor *respelt = find_spare(naming, naming_spell(naming, name));
    return respelt ? respelt : naming_stored(naming, name);
}

// What follows the next dot after `rest`, a tail of `name`.
static const char *next_tail(const char *name, const char *rest) {
    const char *dot = strchr(rest, '.');
    return dot && dot - name < LONGEST_PREFIX ? dot + 1 : NULL;
}

static void vote(PrefixSearch *search, const WantedTensor *match, const char *name, const char *tail,
                 bool file_has_it) {
    Context *context = search->naming.context;
    void **slot = map_slot(&search->by_prefix[file_has_it], name, (size_t)(tail - name));
    if (!*slot) {
        PrefixCandidate fresh = {format_string(context, "%.*s", (int)(tail - name), name), file_has_it, 0, 0};
        *slot = duplicate(context, &fresh, 1, sizeof fresh);
        VEC_PUSH(context, &search->candidates, *slot);
    }
    PrefixCandidate *candidate = *slot;
    if (match->aliases.count > 0) {
        const void *pair[] = {candidate, match};
        void **counted = map_slot(&search->tied_votes, pair, sizeof pair);
        if (*counted)
            return;
        *counted = candidate;
    }
    candidate->found++;
    candidate->gained += !search->found_exactly[match - search->wanted];
}

static void collect_votes(PrefixSearch *search, int count) {
    const Naming *naming = &search->naming;
    for (int i = 0; i < tensor_set_count(naming->set); i++) {
        const StoredTensor *tensor = tensor_set_at(naming->set, i);
        const char *name = unwrapped_name(naming->context, tensor->name);
        if (find_spare(naming, name) != tensor)
            continue;
        for (const char *tail = name; (tail = next_tail(name, tail));) {
            const WantedTensor *match = map_get(&naming->wanted_by_name, tail);
            if (match)
                vote(search, match, name, tail, true);
        }
    }
    for (const WantedTensor *match = search->wanted; match < search->wanted + count; match++) {
        for (int i = 0; i <= match->aliases.count; i++) {
            const char *name = wanted_name(match, i);
            for (const char *tail = name; (tail = next_tail(name, tail));)
                if (find_spare(naming, tail))
                    vote(search, match, name, tail, false);
        }
    }
}

// A common prefix covers at least half of what is found. Otherwise a missing "norm.weight" would be
// taken from a spare "layers.9.norm.weight".
static bool is_common(const PrefixSearch *search, const PrefixCandidate *candidate) {
    return candidate->gained > 0 && 2 * candidate->found >= search->exact_count + candidate->gained;
}

// Wrapping a model renames whole modules, so "fc.weight" and "old.fc.bias" do not make one layer.
static bool divides_a_module(const Naming *naming, const WantedTensor *wanted, int count) {
    Map first_seen[2] = {{.context = naming->context}, {.context = naming->context}};
    for (int i = 0; i < count; i++) {
        const char *name = wanted[i].name;
        const StoredTensor *tensor = naming_find(naming, name);
        if (!tensor)
            continue;
        bool exact = tensor == naming_stored(naming, name);
        size_t module_length = strcspn(name, ".");
        if (map_find(&first_seen[!exact], name, module_length))
            return true;
        *map_slot(&first_seen[exact], name, module_length) = (void *)name;
    }
    return false;
}

static const char *candidate_text(Context *context, const PrefixCandidate *candidate) {
    return format_string(context, "%s the prefix '%s'", candidate->file_has_it ? "with" : "without",
                         candidate->prefix);
}

static void count_exact_names(PrefixSearch *search, int count) {
    Naming *naming = &search->naming;
    for (int i = 0; i < count; i++) {
        const WantedTensor *wanted = &search->wanted[i];
        for (int j = 0; j <= wanted->aliases.count; j++) {
            map_put(&naming->wanted_by_name, wanted_name(wanted, j), (void *)wanted);
            search->found_exactly[i] |= naming_stored(naming, wanted_name(wanted, j)) != NULL;
        }
        search->exact_count += search->found_exactly[i];
        naming->exact_suffices &= search->found_exactly[i] || !wanted->needed || wanted->optional;
    }
}

Naming naming_choose(Context *context, const TensorSet *set, const WantedTensor *wanted, int count) {
    Map empty = {.context = context};
    PrefixSearch search = {.naming = {context, set, empty, empty, .exact_suffices = true},
                           .wanted = wanted,
                           .found_exactly = NEW_ARRAY(context, bool, count),
                           .by_prefix = {empty, empty},
                           .tied_votes = empty};
    unwrap_names(&search.naming);
    count_exact_names(&search, count);
    if (search.exact_count < count)
        collect_votes(&search, count);
    const PrefixCandidate *best = NULL, *rival = NULL;
    VEC_EACH (candidate, &search.candidates) {
        if (!is_common(&search, *candidate) || (best && (*candidate)->gained < best->gained))
            continue;
        rival = best && (*candidate)->gained == best->gained ? best : NULL;
        best = *candidate;
    }
    if (rival && !search.naming.exact_suffices)
        throw_error(
            context,
            "the model's names fit %s equally well %s and %s; keep only one set of weights in the file, or "
            "use its full names in the model",
            tensor_set_origin(set), candidate_text(context, rival), candidate_text(context, best));
    if (!best || rival)
        return search.naming;
    Naming prefixed = search.naming;
    prefixed.prefix = best->prefix;
    prefixed.file_has_it = best->file_has_it;
    return divides_a_module(&prefixed, wanted, count) ? search.naming : prefixed;
}
