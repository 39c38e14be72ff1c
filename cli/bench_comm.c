#include "cli/cli.h"

#include "support/text.h"

// A bare K, M or G is a power of 1024, as in nccl-tests.
static int64_t size_of(Context *context, const GivenOption *given) {
    bool is_bare = strchr("KMGkmg", given->value[strlen(given->value) - 1]);
    int64_t bytes = parse_bytes(context, format_string(context, "%s%s", given->value, is_bare ? "iB" : ""));
    if (bytes < 1)
        throw_usage(context, "%s takes a size such as 512, 64K, 8MiB or 1GB, not '%s'", given->flag,
                    given->value);
    return bytes;
}

static int64_t count_of(Context *context, const GivenOption *given) {
    int64_t count = 0;
    if (!parse_integer(given->value, &count) || count < 1)
        throw_usage(context, "%s takes a positive whole number, not '%s'", given->flag, given->value);
    return count;
}

static shardc_comm_trials read_trials(Context *context, const Arguments *arguments) {
    shardc_comm_trials trials = {0};
    for (int i = 0; i < arguments->given_count; i++) {
        const GivenOption *given = &arguments->given[i];
        if (given->id == OPTION_COLLECTIVES)
            trials.collectives = trials.collectives
                                     ? format_string(context, "%s,%s", trials.collectives, given->value)
                                     : given->value;
        else if (given->id == OPTION_MIN_BYTES || given->id == OPTION_MAX_BYTES)
            *(given->id == OPTION_MIN_BYTES ? &trials.min_bytes : &trials.max_bytes) =
                size_of(context, given);
        else if (given->id == OPTION_FACTOR || given->id == OPTION_ITERATIONS)
            *(given->id == OPTION_FACTOR ? &trials.factor : &trials.iterations) = count_of(context, given);
    }
    return trials;
}

void bench_comm(Context *context, const Arguments *arguments, Handles *handles UNUSED) {
    const char *output = arguments->values[OPTION_OUTPUT], *text = NULL;
    shardc_comm_trials trials = read_trials(context, arguments);
    if (output)
        check_output(context, arguments);
    shardc_error *error = shardc_bench_comm(arguments->options, &trials,
                                            arguments->values[OPTION_JSON] ? "json" : "text", output, &text);
    if (text && is_first_rank()) {
        fputs(text, stdout);
        fflush(stdout);
    }
    check(context, error);
}
