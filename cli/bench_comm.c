#include "cli/cli.h"

#include "support/number.h"

#include <ctype.h>
#include <string.h>

// K, M and G are powers of 1024, as in nccl-tests. Gives 0 for a text that is no positive number.
static int64_t parse_count(const char *text, bool is_size) {
    static const char units[] = "KMG";
    size_t length = strlen(text);
    const char *unit = is_size ? strchr(units, toupper((unsigned char)text[length - 1])) : NULL;
    int shift = unit ? 10 * (int)(unit - units + 1) : 0;
    char digits[32];
    int64_t number = 0;
    bool fits =
        snprintf(digits, sizeof digits, "%.*s", (int)length - (unit != NULL), text) < (int)sizeof digits;
    return fits && parse_integer(digits, &number) && number > 0 && number <= INT64_MAX >> shift
               ? number << shift
               : 0;
}

static int set_trials(shardc_comm_trials *trials, const DataFlag *given) {
    if (strcmp(given->flag, "--collectives") == 0) {
        trials->collectives = given->value;
        return 0;
    }
    bool is_least = strcmp(given->flag, "--min-bytes") == 0;
    bool is_size = is_least || strcmp(given->flag, "--max-bytes") == 0;
    int64_t *field = is_least                               ? &trials->min_bytes
                     : is_size                              ? &trials->max_bytes
                     : strcmp(given->flag, "--factor") == 0 ? &trials->factor
                                                            : &trials->iterations;
    *field = parse_count(given->value, is_size);
    return *field ? 0
                  : report_usage("%s takes %s, not '%s'", given->flag,
                                 is_size ? "a size such as 512, 64K, 8M or 1G" : "a positive whole number",
                                 given->value);
}

int bench_comm(const Arguments *arguments) {
    shardc_comm_trials trials = {0};
    int status = 0;
    for (int i = 0; i < arguments->data_count && !status; i++)
        status = set_trials(&trials, &arguments->data[i]);
    if (!status && arguments->output)
        status = check_output(arguments);
    if (status)
        return status;
    const char *text = NULL;
    shardc_error *error = shardc_bench_comm(arguments->options, &trials, arguments->json ? "json" : "text",
                                            arguments->output, &text);
    if (text && is_first_rank()) {
        fputs(text, stdout);
        fflush(stdout);
    }
    return report(error);
}
