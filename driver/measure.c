// Measures this CPU for a machine file.
#include "api/internal.h"

#include "plan/measure_cpu.h"

typedef struct {
    const Settings *settings;
    const char *path, *text;
} Request;

static void measure(Context *context, void *argument) {
    Request *request = argument;
    Context *work = context_child(context);
    if (request->path)
        require_result_writable(work, request->settings, request->path);
    const char *text = measure_cpu(work);
    if (request->path)
        write_result(work, request->settings, request->path, (Bytes){text, strlen(text)});
    request->text = format_string(context, "%s", text);
    context_destroy(work);
}

shardc_error *shardc_measure(shardc_options *options, const char *path, const char **text) {
    Request request = {&options->settings, .path = path};
    shardc_error *error = attempt(options->context, measure, &request);
    *text = request.text;
    return error;
}
