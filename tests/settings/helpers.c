#include "tests/settings/helpers.h"

typedef struct {
    const char *options, *config;
    TrainSettings result;
} Request;

const char *config_option(const char *config) {
    return config ? format_string(test_context, "config=%s", scratch_file("ds.json", double_quoted(config)))
                  : "";
}

// The configuration comes last, since flags override it whatever their order.
static void settle(Context *context, void *argument) {
    Request *request = argument;
    shardc_options *options = make_options("data=d.txt steps=10");
    char *words = format_string(context, "%s %s", request->options, config_option(request->config));
    for (char *value; (value = strsep(&words, " "));) {
        const char *name = strsep(&value, "=");
        if (name[0])
            rethrow(context, shardc_options_set(options, name, value));
    }
    Settings settings = settings_copy(context, &options->settings);
    settings_report_ignored(context, &settings);
    request->result = settings_training(context, &settings);
}

TrainSettings training_from(const char *options, const char *config) {
    Request request = {options, .config = config};
    settle(test_context, &request);
    return request.result;
}

const char *training_error(const char *options, const char *config) {
    shardc_error *error = attempt(test_context, settle, &(Request){options, .config = config});
    ck_assert_msg(error, "'%s' and %s were accepted", options, config ? config : "no configuration");
    int status = shardc_error_status(error);
    return format_string(test_context, "%d %s", status, message_of(error));
}
