// Compiles a model for what it is planned for, and forecasts that program.
#include "report/plan_report.h"

#include "driver/commands.h"
#include "driver/replacing.h"
#include "plan/measure_cpu.h"
#include "report/pictures/pictures.h"
#include "support/file.h"

#include <inttypes.h>
#include <sys/param.h>

const char *memory_kind_name(MemoryKind kind) {
    static const char *const names[MEMORY_KINDS] = {"parameters", "optimizer", "gradients", "activations",
                                                    "cache"};
    return names[kind];
}

const char *purpose_name(Purpose purpose) {
    static const char *const names[PURPOSES] = {"run", "train", "generate"};
    return names[purpose];
}

static Collectives fold_collectives(Context *context, const Executable *executable,
                                    const RankForecast *group) {
    int most = group->collectives.count;
    Collectives folded = {.rows = {NEW_ARRAY(context, FoldedCollective, most), 0, most}};
    Map rows = {.context = context};
    VEC_EACH (each, &group->collectives) {
        FoldedCollective row = {step_type(executable, each->step),
                                mesh_axis_name(each->step->collective.axis),
                                path_pattern(context, each->step->layer), .bytes = each->bytes};
        const char *key =
            format_string(context, "%s %s %" PRId64 " %s", row.type, row.mesh_axis, row.bytes, row.layer);
        void **slot = map_slot(&rows, key, strlen(key));
        if (!*slot)
            *slot = memcpy(&folded.rows.items[folded.rows.count++], &row, sizeof row);
        FoldedCollective *known = *slot;
        known->times += each->times;
        known->seconds += (double)each->times * each->seconds;
        folded.times += each->times;
        if (each->bytes > (INT64_MAX - folded.bytes) / each->times)
            throw_error(context, "the bytes of a rank's collectives do not fit in 64 bits");
        folded.bytes += each->times * each->bytes;
    }
    return folded;
}

static void print_strategy(Text *text, const Executable *executable) {
    const Strategy *strategy = &executable->strategy;
    print_mesh_flags(text, executable->mesh, strategy);
    int listed = 0;
    for (RewriteKind kind = 0; kind < REWRITE_KINDS; kind++)
        if (strategy->disabled_rewrites >> kind & 1)
            text_printf(text, "%s%s", listed++ ? "," : " --no-rewrite ", REWRITE_NAMES[kind]);
}

static const char *flags_of(Context *context, const Executable *executable, Batching batching) {
    const Recipe *recipe = &executable->recipe;
    Text text = {.context = context};
    print_strategy(&text, executable);
    if (recipe->precision != DTYPE_F32)
        text_printf(&text, " --dtype %s", dtype_name(recipe->precision));
    if (recipe->trains)
        text_printf(&text, " --optimizer %s --batch %" PRId64, optimizer_name(recipe->optimizer),
                    batching.samples);
    if (recipe->trains && batching.micro_batches > 1)
        text_printf(&text, " --accumulate %d", batching.micro_batches);
    if (recipe->recomputes)
        text_add(&text, recipe->trains ? " --recompute" : " --no-cache");
    if (!recipe->trains && recipe->gradient == GRADIENT_OF_OUTPUT)
        text_printf(&text, " --grad %s", recipe->differentiated);
    if (!recipe->trains && recipe->drops_out)
        text_add(&text, " --training");
    return text_string(&text);
}

// A report must not look as if it had taken a flag into account that it has not.
static void require_heeded_flags(Context *context, const Settings *settings, const Workload *workload) {
    if (settings->for_run + settings->for_training + settings->for_generation > 1)
        throw_usage(context, "a plan is for one of run, train and generate");
    if (!workload->recipe.trains && settings->training_flags.count)
        throw_usage(context, "--%s is for training, but this plan is for %s; -D sets a dim",
                    settings->training_flags.items[0].name,
                    workload->recipe.generates ? "generation" : "a run");
    int64_t micro_batches =
        workload->recipe.trains ? settings_planned_training(context, settings).micro_batches : 1;
    if (micro_batches > workload->batching.samples)
        throw_usage(context, "a batch of %" PRId64 " cannot be cut into %" PRId64 " micro-batches",
                    workload->batching.samples, micro_batches);
}

// The planner's choices rest on the built-in file, so that they repeat. Only the times rest on this CPU.
static PlanReport make_report(Context *context, LoadedModel *model, Workload planned, bool shows_times) {
    const Settings *settings = &model->settings;
    PlanReport report = {.workload = planned};
    Workload *workload = &report.workload;
    require_heeded_flags(context, settings, workload);
    const Executable *executable = report.executable =
        model_compile(model, workload->recipe, workload->target);
    Machine *machine = &workload->machine;
    if (shows_times && !settings->machine && !machine->is_gpu)
        *machine = *measured_cpu(context, machine);
    if (!machine->is_gpu)
        report.threads = MAX(settings->session.threads ? settings->session.threads : machine->cpu.cores,
                             mesh_ranks(executable->mesh));
    report.forecast = forecast_scenario(
        context, (Scenario){executable, workload->dims, workload->batching, machine, report.threads});
    Collectives *collectives = NEW_ARRAY(context, Collectives, report.forecast.groups.count);
    for (int i = 0; i < report.forecast.groups.count; i++)
        collectives[i] = fold_collectives(context, executable, &report.forecast.groups.items[i]);
    report.collectives = collectives;
    report.flags = flags_of(context, executable, workload->batching);
    return report;
}

static void require_graph(const LoadedModel *model) {
    if (!model->source)
        throw_usage(model->context, "%s is a compiled program, which keeps no graph to draw; give its source",
                    model->path);
}

const char *model_dot(LoadedModel *model) {
    const Settings *settings = &model->settings;
    require_graph(model);
    Purpose purpose = settings->for_training     ? PURPOSE_TRAINING
                      : settings->for_generation ? PURPOSE_GENERATION
                                                 : PURPOSE_RUN;
    Context *work = context_child(model->context);
    PlanReport report = make_report(work, model, model_workload_for(model, purpose), false);
    const char *text = format_string(model->context, "%s", picture_dot(work, model, &report));
    context_destroy(work);
    return text;
}

const char *model_report_plan(Context *work, LoadedModel *model, const char *format, const char *path) {
    bool as_json = strcmp(format, "json") == 0, as_page = strcmp(format, "html") == 0;
    if (!as_json && !as_page && strcmp(format, "text") != 0)
        throw_usage(work, "a plan's format is text, json or html, not '%s'", format);
    if (as_page)
        require_graph(model);
    PlanReport report = make_report(work, model, model_workload(model), true);
    const char *text = as_page   ? picture_page(work, model, &report)
                       : as_json ? plan_json(work, &report)
                                 : plan_text(work, &report);
    if (path)
        write_result(work, model->settings.overwrites, path, (Bytes){text, strlen(text)});
    return text;
}
