// Each pair of names that differ by a prefix is a vote for it, so the time is linear in the names.
#include "runtime/io/prefix.h"

#include "support/text.h"

enum { LONGEST_PREFIX = 256 };

typedef struct {
    const char *prefix;
    bool file_has_it;
    int found;  // wanted tensors
    int gained; // of those, the ones that exact names do not find
} Candidate;

typedef struct {
    Naming naming;
    const WantedTensor *wanted;
    bool *found_exactly;
    int exact_count;
    Map by_prefix[2]; // by file_has_it
    Map tied_votes;
    VEC(Candidate *) candidates;
} Election;

const char *naming_spell(const Naming *naming, const char *name) {
    if (!naming->prefix)
        return name;
    if (naming->file_has_it)
        return format_string(naming->context, "%s%s", naming->prefix, name);
    size_t length = strlen(naming->prefix);
    return strncmp(name, naming->prefix, length) == 0 ? name + length : name;
}

// A tensor that the model wants under its exact name stands in for no other.
static const StoredTensor *find_spare(const Naming *naming, const char *name) {
    return map_get(&naming->wanted_by_name, name) ? NULL : tensor_set_find(naming->set, name);
}

const StoredTensor *naming_find(const Naming *naming, const char *name) {
    const StoredTensor *respelt = find_spare(naming, naming_spell(naming, name));
    return respelt ? respelt : tensor_set_find(naming->set, name);
}

// What follows the next dot after `rest`, a tail of `name`.
static const char *next_tail(const char *name, const char *rest) {
    const char *dot = strchr(rest, '.');
    return dot && dot - name < LONGEST_PREFIX ? dot + 1 : NULL;
}

static void vote(Election *election, const WantedTensor *voter, const char *name, const char *tail,
                 bool file_has_it) {
    Context *context = election->naming.context;
    void **slot = map_slot(&election->by_prefix[file_has_it], name, (size_t)(tail - name));
    if (!*slot) {
        Candidate fresh = {format_string(context, "%.*s", (int)(tail - name), name), file_has_it, 0, 0};
        *slot = duplicate(context, &fresh, 1, sizeof fresh);
        VEC_PUSH(context, &election->candidates, *slot);
    }
    Candidate *candidate = *slot;
    if (voter->aliases.count > 0) {
        const void *ballot[] = {candidate, voter};
        void **cast = map_slot(&election->tied_votes, ballot, sizeof ballot);
        if (*cast)
            return;
        *cast = candidate;
    }
    candidate->found++;
    candidate->gained += !election->found_exactly[voter - election->wanted];
}

static void collect_votes(Election *election, int count) {
    const Naming *naming = &election->naming;
    for (int i = 0; i < tensor_set_count(naming->set); i++) {
        const char *name = tensor_set_at(naming->set, i)->name;
        if (!find_spare(naming, name))
            continue;
        for (const char *tail = name; (tail = next_tail(name, tail));) {
            const WantedTensor *voter = map_get(&naming->wanted_by_name, tail);
            if (voter)
                vote(election, voter, name, tail, true);
        }
    }
    for (const WantedTensor *voter = election->wanted; voter < election->wanted + count; voter++) {
        for (int i = 0; i <= voter->aliases.count; i++) {
            const char *name = wanted_name(voter, i);
            for (const char *tail = name; (tail = next_tail(name, tail));)
                if (find_spare(naming, tail))
                    vote(election, voter, name, tail, false);
        }
    }
}

// A common prefix covers at least half of what is found. Otherwise a missing "norm.weight" would be
// taken from a spare "layers.9.norm.weight".
static bool is_common(const Election *election, const Candidate *candidate) {
    return candidate->gained > 0 && 2 * candidate->found >= election->exact_count + candidate->gained;
}

// Wrapping a model renames whole modules, so "fc.weight" and "old.fc.bias" do not make one layer.
static bool divides_a_module(const Naming *naming, const WantedTensor *wanted, int count) {
    Map first_seen[2] = {{.context = naming->context}, {.context = naming->context}};
    for (int i = 0; i < count; i++) {
        const char *name = wanted[i].name;
        const StoredTensor *tensor = naming_find(naming, name);
        if (!tensor)
            continue;
        bool exact = strcmp(tensor->name, name) == 0;
        size_t module_length = strcspn(name, ".");
        if (map_find(&first_seen[!exact], name, module_length))
            return true;
        *map_slot(&first_seen[exact], name, module_length) = (void *)name;
    }
    return false;
}

static const char *candidate_text(Context *context, const Candidate *candidate) {
    return format_string(context, "%s the prefix '%s'", candidate->file_has_it ? "with" : "without",
                         candidate->prefix);
}

static void count_exact_names(Election *election, int count) {
    Naming *naming = &election->naming;
    for (int i = 0; i < count; i++) {
        const WantedTensor *wanted = &election->wanted[i];
        for (int j = 0; j <= wanted->aliases.count; j++) {
            map_put(&naming->wanted_by_name, wanted_name(wanted, j), (void *)wanted);
            election->found_exactly[i] |= tensor_set_find(naming->set, wanted_name(wanted, j)) != NULL;
        }
        election->exact_count += election->found_exactly[i];
        naming->exact_suffices &= election->found_exactly[i] || !wanted->needed || wanted->optional;
    }
}

Naming naming_choose(Context *context, const TensorSet *set, const WantedTensor *wanted, int count) {
    Map empty = {.context = context};
    Election election = {.naming = {context, set, empty, .exact_suffices = true},
                         .wanted = wanted,
                         .found_exactly = NEW_ARRAY(context, bool, count),
                         .by_prefix = {empty, empty},
                         .tied_votes = empty};
    count_exact_names(&election, count);
    if (election.exact_count < count)
        collect_votes(&election, count);
    const Candidate *best = NULL, *rival = NULL;
    VEC_EACH (candidate, &election.candidates) {
        if (!is_common(&election, *candidate) || (best && (*candidate)->gained < best->gained))
            continue;
        rival = best && (*candidate)->gained == best->gained ? best : NULL;
        best = *candidate;
    }
    if (rival && !election.naming.exact_suffices)
        throw_error(
            context,
            "the model's names fit %s equally well %s and %s; keep only one set of weights in the file, or "
            "use its full names in the model",
            tensor_set_origin(set), candidate_text(context, rival), candidate_text(context, best));
    if (!best || rival)
        return election.naming;
    Naming prefixed = election.naming;
    prefixed.prefix = best->prefix;
    prefixed.file_has_it = best->file_has_it;
    return divides_a_module(&prefixed, wanted, count) ? election.naming : prefixed;
}
