#include "driver/options/options.h"

#include "driver/config/config.h"
#include "support/file.h"
#include "support/number.h"

#include <inttypes.h>

enum { MAX_THREADS = 4096 };

static const Settings DEFAULTS = {.target = TARGET_AUTO,
                                  .generation = {-1, .sampling = {.temperature = -1, .top_p = 1}},
                                  .session = {.timeout = 600}};

static char *copy_text(Context *context, const char *text) {
    return text ? format_string(context, "%s", text) : NULL;
}

_Noreturn void throw_expected(const Assignment *assignment, const char *expected) {
    throw_usage(assignment->context, "%s%s takes %s, not '%s'", assignment->name[1] ? "--" : "-",
                assignment->name, expected, assignment->value);
}

int64_t integer_in(const Assignment *assignment, int64_t least, int64_t most) {
    int64_t value = 0;
    if (!parse_integer(assignment->value, &value) || value < least || value > most)
        throw_expected(assignment, format_string(assignment->context,
                                                 "a whole number from %" PRId64 " to %" PRId64, least, most));
    return value;
}

static void set_tp(const Assignment *assignment) {
    assignment->settings->mesh.tp = (int)integer_in(assignment, 1, MAX_RANKS);
}

static void set_dp(const Assignment *assignment) {
    assignment->settings->mesh.dp = (int)integer_in(assignment, 1, MAX_RANKS);
}

static void set_rank(const Assignment *assignment) {
    assignment->settings->rank = (int)integer_in(assignment, 0, MAX_RANKS - 1);
}

static void set_threads(const Assignment *assignment) {
    assignment->settings->session.threads = (int)integer_in(assignment, 1, MAX_THREADS);
}

static void set_seed(const Assignment *assignment) {
    assignment->settings->session.seed = (uint64_t)integer_in(assignment, 0, INT64_MAX);
    assignment->settings->has_seed = true;
}

static void set_overwrite(const Assignment *assignment) {
    assignment->settings->overwrites = true;
}

static void set_random_weights(const Assignment *assignment) {
    assignment->settings->draws_weights = true;
}

static void set_needs_weights(const Assignment *assignment) {
    assignment->settings->needs_weights = true;
}

static void set_timeout(const Assignment *assignment) {
    double seconds = 0;
    if (!parse_number(assignment->value, &seconds) || seconds <= 0)
        throw_expected(assignment, "a positive number of seconds");
    assignment->settings->session.timeout = seconds;
}

static void set_launcher(const Assignment *assignment) {
    if (!launcher_is_known(assignment->value))
        throw_expected(assignment, "auto, none, torchrun, paddle, mpirun, mpich or srun");
    assignment->settings->launcher = copy_text(assignment->context, assignment->value);
}

static void set_address(const Assignment *assignment) {
    if (!parse_endpoint(assignment->context, assignment->value, &assignment->settings->hub))
        throw_expected(assignment, "HOST or HOST:PORT");
}

static void set_device(const Assignment *assignment) {
    if (strcmp(assignment->value, "cpu") == 0)
        assignment->settings->target = TARGET_CPU;
    else if (strcmp(assignment->value, "cuda") == 0)
        assignment->settings->target = TARGET_CUDA;
    else if (strcmp(assignment->value, "auto") == 0)
        assignment->settings->target = TARGET_AUTO;
    else
        throw_expected(assignment, "cpu, cuda or auto");
}

static void set_architecture(const Assignment *assignment) {
    assignment->settings->architecture = copy_text(assignment->context, assignment->value);
}

static void set_plan(const Assignment *assignment) {
    assignment->settings->plan = copy_text(assignment->context, assignment->value);
}

static void put_define(Context *context, Defines *defines, Define define) {
    VEC_EACH (earlier, defines) {
        if (strcmp(earlier->name, define.name) == 0) {
            *earlier = define;
            return;
        }
    }
    VEC_PUSH(context, defines, define);
}

static void set_define(const Assignment *assignment) {
    char *value = format_string(assignment->context, "%s", assignment->value);
    const char *name = strsep(&value, "=");
    if (!value || !name[0])
        throw_expected(assignment, "NAME=VALUE");
    put_define(assignment->context, &assignment->settings->defines, (Define){name, value});
}

static void set_fetch(const Assignment *assignment) {
    char *names = copy_text(assignment->context, assignment->value);
    int before = assignment->settings->fetch.count;
    for (const char *name; (name = strsep(&names, ", "));)
        if (name[0])
            VEC_PUSH(assignment->context, &assignment->settings->fetch, name);
    if (assignment->settings->fetch.count == before)
        throw_expected(assignment, "the names of outputs, separated by commas");
}

static void set_per_rank(const Assignment *assignment) {
    assignment->settings->session.per_rank = true;
}

static void set_isolate_buffers(const Assignment *assignment) {
    assignment->settings->session.isolate_buffers = true;
}

static void set_trace(const Assignment *assignment) {
    if (!assignment->value[0])
        throw_expected(assignment, "the path of a file");
    assignment->settings->session.trace = copy_text(assignment->context, assignment->value);
}

static void set_dtype(const Assignment *assignment) {
    for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        if (DTYPE_INFO[dtype].is_precision && strcmp(assignment->value, dtype_name(dtype)) == 0) {
            assignment->settings->recipe.precision = dtype;
            assignment->settings->has_dtype = assignment->settings->has_precision = true;
            return;
        }
    }
    throw_expected(assignment, "f32, bf16 or f16");
}

static void set_config(const Assignment *assignment) {
    Settings *settings = assignment->settings;
    const char *path = copy_text(assignment->context, assignment->value);
    Bytes text = file_read(assignment->context, path, MAX_CONFIG_BYTES);
    Config config = config_parse(assignment->context, path, text);
    settings->config_path = path;
    settings->config_text = text;
    if (!settings->has_zero_flag) {
        settings->has_zero = config.zero >= 0;
        settings->strategy.zero = settings->has_zero ? (int)config.zero : 0;
    }
    if (!settings->has_dtype) {
        settings->has_precision = config.has_precision;
        settings->recipe.precision = config.training.precision;
    }
}

static void set_grad(const Assignment *assignment) {
    assignment->settings->recipe.gradient = GRADIENT_OF_OUTPUT;
    assignment->settings->recipe.differentiated = copy_text(assignment->context, assignment->value);
}

static void set_training(const Assignment *assignment) {
    assignment->settings->recipe.drops_out = true;
}

static void set_zero(const Assignment *assignment) {
    assignment->settings->strategy.zero = (int)integer_in(assignment, 0, 3);
    assignment->settings->has_zero_flag = assignment->settings->has_zero = true;
}

static void set_sequence_parallel(const Assignment *assignment) {
    assignment->settings->strategy.sequence_parallel = true;
}

// A bit for each of the names that the value lists.
static unsigned listed_bits(const Assignment *assignment, const char *const *names, int count) {
    Text expected = {.context = assignment->context};
    for (int i = 0; i < count; i++)
        text_printf(&expected, "%s%s", i ? "," : "all, or some of ", names[i]);
    char *words = copy_text(assignment->context, assignment->value);
    unsigned bits = 0;
    for (const char *word; (word = strsep(&words, ","));) {
        unsigned named = 0;
        for (int i = 0; i < count; i++)
            named |= (unsigned)(strcmp(word, names[i]) == 0 || strcmp(word, "all") == 0) << i;
        if (!named)
            throw_expected(assignment, text_string(&expected));
        bits |= named;
    }
    return bits;
}

static void set_no_rewrite(const Assignment *assignment) {
    assignment->settings->strategy.disabled_rewrites |= listed_bits(assignment, REWRITE_NAMES, REWRITE_KINDS);
}

static void set_no_tuning(const Assignment *assignment) {
    assignment->settings->strategy.disabled_tunings |= listed_bits(assignment, TUNING_NAMES, TUNINGS);
}

static void set_tf32(const Assignment *assignment) {
    assignment->settings->strategy.tf32 = true;
}

static void set_auto(const Assignment *assignment) {
    assignment->settings->plans_all = true;
}

static void set_devices(const Assignment *assignment) {
    assignment->settings->devices = (int)integer_in(assignment, 1, MAX_RANKS);
}

static void set_machine(const Assignment *assignment) {
    assignment->settings->machine = copy_text(assignment->context, assignment->value);
}

static void set_memory(const Assignment *assignment) {
    int64_t bytes = parse_bytes(assignment->context, assignment->value);
    if (bytes < 1)
        throw_expected(assignment, "a positive number of bytes, or a size such as 80GB or 40GiB");
    assignment->settings->memory_limit = bytes;
}

static void set_step(const Assignment *assignment) {
    assignment->settings->session.step = integer_in(assignment, 0, INT64_MAX);
    assignment->settings->has_step = true;
}

static void set_packed(const Assignment *assignment) {
    assignment->settings->packs = true;
}

static void set_conv1d_to_linear(const Assignment *assignment) {
    assignment->settings->converts_conv1d = true;
}

static void set_for(const Assignment *assignment) {
    char *purposes = copy_text(assignment->context, assignment->value);
    bool run = false, train = false, generate = false;
    for (const char *purpose; (purpose = strsep(&purposes, ","));) {
        if (strcmp(purpose, "run") == 0)
            run = true;
        else if (strcmp(purpose, "train") == 0)
            train = true;
        else if (strcmp(purpose, "generate") == 0)
            generate = true;
        else
            throw_expected(assignment, "run, train or generate, or several with commas between them");
    }
    assignment->settings->for_run |= run;
    assignment->settings->for_training |= train;
    assignment->settings->for_generation |= generate;
}

static const Option OPTIONS[] = {
    {"tp", set_tp, false},
    {"dp", set_dp, false},
    {"rank", set_rank, false},
    {"threads", set_threads, false},
    {"seed", set_seed, false},
    {"overwrite", set_overwrite, true},
    {"random-weights", set_random_weights, true},
    {"needs-weights", set_needs_weights, true},
    {"timeout", set_timeout, false},
    {"launcher", set_launcher, false},
    {"address", set_address, false},
    {"device", set_device, false},
    {"arch", set_architecture, false},
    {"plan", set_plan, false},
    {"D", set_define, false},
    {"fetch", set_fetch, false},
    {"per-rank", set_per_rank, true},
    {"isolate-buffers", set_isolate_buffers, true},
    {"trace", set_trace, false},
    {"dtype", set_dtype, false},
    {"zero", set_zero, false},
    {"step", set_step, false},
    {"for", set_for, false},
    {"sequence-parallel", set_sequence_parallel, true},
    {"no-rewrite", set_no_rewrite, false},
    {"no-tuning", set_no_tuning, false},
    {"tf32", set_tf32, true},
    {"auto", set_auto, true},
    {"devices", set_devices, false},
    {"machine", set_machine, false},
    {"memory", set_memory, false},
    {"training", set_training, true},
    {"grad", set_grad, false},
    {"config", set_config, false},
    {"packed", set_packed, true},
    {"conv1d-to-linear", set_conv1d_to_linear, true},
    {0},
};

const Option *find_option(const Option *table, const char *name) {
    while (table->name && strcmp(table->name, name) != 0)
        table++;
    return table->name ? table : NULL;
}

static _Noreturn void throw_unknown(Context *context, const char *name) {
    Suggestion suggestion = {.wanted = name};
    const Option *const tables[] = {OPTIONS, TRAINING_OPTIONS, GENERATION_OPTIONS};
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const Option *option = tables[i]; option->name; option++)
            suggestion_offer(&suggestion, option->name);
    throw_usage(context, "there is no option '%s'%s", name, suggestion_text(context, &suggestion));
}

static void assign(Context *context, void *argument) {
    Assignment *assignment = argument;
    const Option *general = find_option(OPTIONS, assignment->name);
    general = general ? general : find_option(GENERATION_OPTIONS, assignment->name);
    const Option *option = general ? general : find_option(TRAINING_OPTIONS, assignment->name);
    if (!option)
        throw_unknown(context, assignment->name);
    if (option->is_switch != (assignment->value == NULL))
        throw_usage(context, "--%s %s", option->name, assignment->value ? "takes no value" : "needs a value");
    assignment->value = assignment->value ? assignment->value : "";
    option->set(assignment);
    if (!general)
        VEC_PUSH(context, &assignment->settings->training_flags,
                 (Define){option->name, copy_text(context, assignment->value)});
}

void settings_set(Context *context, Settings *settings, const char *name, const char *value) {
    assign(context, &(Assignment){context, settings, &(TrainSettings){0}, name, value});
}

static Defines copy_defines(Context *context, const Defines *original) {
    Defines copy = {0};
    VEC_EACH (define, original)
        VEC_PUSH(context, &copy,
                 (Define){copy_text(context, define->name), copy_text(context, define->value)});
    return copy;
}

Settings settings_copy(Context *context, const Settings *original) {
    if (!original)
        return DEFAULTS;
    Settings copy = *original;
    copy.architecture = copy_text(context, original->architecture);
    copy.launcher = copy_text(context, original->launcher);
    copy.hub.host = copy_text(context, original->hub.host);
    copy.machine = copy_text(context, original->machine);
    copy.session.trace = copy_text(context, original->session.trace);
    copy.plan = copy_text(context, original->plan);
    copy.config_path = copy_text(context, original->config_path);
    if (copy.config_path)
        copy.config_text.data =
            duplicate(context, original->config_text.data, original->config_text.length, 1);
    copy.recipe.differentiated = copy_text(context, original->recipe.differentiated);
    copy.defines = copy_defines(context, &original->defines);
    copy.training_flags = copy_defines(context, &original->training_flags);
    copy.generation.stops = (Ids){0};
    VEC_EACH (id, &original->generation.stops)
        VEC_PUSH(context, &copy.generation.stops, *id);
    copy.fetch = (Names){0};
    VEC_EACH (name, &original->fetch)
        VEC_PUSH(context, &copy.fetch, copy_text(context, *name));
    return copy;
}
