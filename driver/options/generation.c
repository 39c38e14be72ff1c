// The options of generation.
#include "driver/options/options.h"

#include "support/number.h"

static void set_most_new_ids(const Assignment *assignment) {
    assignment->settings->generation.most_new_ids = integer_in(assignment, 0, MAX_TEXT_IDS);
}

static void set_temperature(const Assignment *assignment) {
    double value = 0;
    if (!parse_number(assignment->value, &value) || value < 0)
        throw_expected(assignment, "a number, 0 or more");
    assignment->settings->generation.sampling.temperature = value;
}

static void set_top_k(const Assignment *assignment) {
    assignment->settings->generation.sampling.top_k = integer_in(assignment, 0, INT32_MAX);
    assignment->settings->cuts_candidates = true;
}

static void set_top_p(const Assignment *assignment) {
    double value = 0;
    if (!parse_number(assignment->value, &value) || value <= 0 || value > 1)
        throw_expected(assignment, "a number above 0, and at most 1");
    assignment->settings->generation.sampling.top_p = value;
    assignment->settings->cuts_candidates = true;
}

static void add_stops(const Assignment *assignment) {
    Ids *stops = &assignment->settings->generation.stops, read = {0};
    if (strcmp(assignment->value, "none") == 0) {
        assignment->settings->generation.has_own_stops = true;
        stops->count = 0;
        return;
    }
    const char *wrong = parse_id_list(assignment->context, assignment->value, &read);
    if (wrong || read.count == 0)
        throw_expected(assignment, "an id, several with commas between them, or none");
    assignment->settings->generation.has_own_stops = true;
    VEC_EACH (id, &read)
        VEC_PUSH(assignment->context, stops, *id);
}

static void set_no_cache(const Assignment *assignment) {
    assignment->settings->forbids_cache = true;
}

const Option GENERATION_OPTIONS[] = {
    {"max-new-tokens", set_most_new_ids, false},
    {"temperature", set_temperature, false},
    {"top-k", set_top_k, false},
    {"top-p", set_top_p, false},
    {"eos", add_stops, false},
    {"no-cache", set_no_cache, true},
    {0},
};

Recipe settings_generation_recipe(const Settings *settings) {
    return (Recipe){settings->recipe.precision, .generates = true, .recomputes = settings->forbids_cache};
}

GenerateSettings settings_generation(Context *context, const Settings *settings) {
    GenerateSettings generation = settings->generation;
    if (generation.most_new_ids < 0)
        throw_usage(context, "generate needs --max-new-tokens N");
    if (generation.sampling.temperature < 0)
        generation.sampling.temperature = settings->cuts_candidates ? 1 : 0;
    generation.seed = settings->session.seed;
    return generation;
}
