#include "tests/settings/helpers.h"

const char *config_option(const char *config) {
    return config ? format_string(test_context, "config=%s", scratch_file("ds.json", double_quoted(config)))
                  : "";
}

// The configuration comes last, since flags override it whatever their order.
TrainSettings training_from(const char *options, const char *config) {
    Settings *given = &make_options("data=d.txt steps=10")->settings;
    char *words = format_string(test_context, "%s %s", options, config_option(config));
    for (char *value; (value = strsep(&words, " "));) {
        const char *name = strsep(&value, "=");
        if (name[0])
            settings_set(test_context, given, name, value);
    }
    Settings settings = settings_copy(test_context, given);
    settings_report_ignored(test_context, &settings);
    return settings_training(test_context, &settings);
}

const char *training_error(const char *options, const char *config) {
    Call call = {0};
    ATTEMPT (&call, test_context)
        training_from(options, config);
    ck_assert_msg(call.error, "'%s' and %s were accepted", options, config ? config : "no configuration");
    int status = shardc_error_status(call.error);
    return format_string(test_context, "%d %s", status, message_of(call.error));
}
