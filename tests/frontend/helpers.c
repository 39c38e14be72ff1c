#include "tests/frontend/helpers.h"

#include "support/file.h"

static const Source *source_of(Context *context, const char *path, const char *text) {
    return text ? source_create(context, path, (Bytes){text, strlen(text)}) : NULL;
}

void run_job(Context *context, void *argument) {
    Job *job = argument;
    Defines defines = {&job->define, job->define.name ? 1 : 0, 1};
    job->graph = frontend_elaborate(context, source_of(context, "model.sg", job->text),
                                    source_of(context, "plan.sg", job->plan), &defines);
    graph_verify(job->graph, "elaboration");
}

Graph *elaborate_job(Job job) {
    run_job(test_context, &job);
    return job.graph;
}

Graph *elaborate(const char *text) {
    return elaborate_job((Job){.text = text});
}

const char *framed(const char *text) {
    return format_string(test_context, "input x: f32[batch, 4]\n%s\noutput x\ndim batch\n", text);
}

const char *case_text(const char *name) {
    const char *path = format_string(test_context, PROJECT_FOLDER "/tests/cases/%s/model.sg", name);
    return file_read(test_context, path, MAX_SOURCE_BYTES).data;
}

const char *printed(const Graph *graph) {
    Text text = {.context = test_context};
    graph_print(&text, graph);
    return text_string(&text);
}

const char *constant_value(const Graph *graph, const char *name) {
    VEC_EACH (constant, &graph->model->constants)
        if (strcmp(constant->name, name) == 0)
            return constant->value;
    return "(not listed)";
}

const Layer *find_layer(const Graph *graph, const char *path) {
    VEC_EACH (layer, &graph->model->layers)
        if (strcmp((*layer)->path, path) == 0)
            return *layer;
    throw_error(test_context, "the model has no layer %s", path);
}

void assert_refused(Example example) {
    assert_contains(thrown_by(run_job, &(Job){.text = framed(example.text)}), example.expected);
}
