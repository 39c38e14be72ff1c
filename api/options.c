// Options, and the calls that need no model.
#include "api/internal.h"

const char *shardc_version(void) {
    return SHARDC_VERSION;
}

shardc_error *shardc_options_create(shardc_options **options) {
    Call call = {0};
    *options = NULL;
    ATTEMPT_NEW (&call, NULL, NULL) {
        shardc_options created = {call.context, settings_create(call.context)};
        *options = duplicate(call.context, &created, 1, sizeof created);
    }
    return call.error;
}

shardc_error *shardc_options_set(shardc_options *options, const char *name, const char *value) {
    Call call = {0};
    ATTEMPT (&call, options->context)
        settings_set(call.context, &options->settings, name, value);
    return call.error;
}

void shardc_options_on_notice(shardc_options *options, shardc_notice_handler *handler, void *user) {
    options->settings.on_notice = handler;
    options->settings.user = user;
}

void shardc_options_on_stuck(shardc_options *options, shardc_notice_handler *handler, void *user) {
    options->settings.session.watchdog = (Watchdog){handler, user};
}

void shardc_options_free(shardc_options *options) {
    if (options)
        settings_release(options->settings.memory);
}

shardc_error *shardc_check_writable(const char *path) {
    Call call = {0};
    ATTEMPT_BRIEFLY (&call)
        file_require_writable(call.context, path);
    return call.error;
}

shardc_error *shardc_check_replaceable(const shardc_options *options, const char *path) {
    Call call = {0};
    ATTEMPT_BRIEFLY (&call)
        require_result_writable(call.context, options && options->settings.overwrites, path);
    return call.error;
}

shardc_error *shardc_measure(shardc_options *options, const char *path, const char **text) {
    Call call = {0};
    *text = NULL;
    ATTEMPT (&call, options->context)
        *text =
            format_string(call.context, "%s", measure_machine(call_scratch(&call), &options->settings, path));
    return call.error;
}

shardc_error *shardc_bench_comm(shardc_options *options, const shardc_comm_trials *trials, const char *format,
                                const char *machine_path, const char **text) {
    const shardc_comm_trials *asked = trials ? trials : &(shardc_comm_trials){0};
    CommRequest request = {asked->collectives, asked->min_bytes, asked->max_bytes, asked->factor,
                           asked->iterations,  format,           machine_path};
    Call call = {.job = options->settings.session.job};
    *text = NULL;
    ATTEMPT (&call, options->context)
        measure_collectives(call_scratch(&call), &options->settings, &request, call.context, text);
    return call.error;
}

shardc_error *shardc_doctor(shardc_finding_handler *handler, void *user) {
    Call call = {0};
    ATTEMPT_BRIEFLY (&call)
        examine_system(call.context, handler, user);
    return call.error;
}
