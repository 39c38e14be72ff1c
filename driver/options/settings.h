// What the options and the configuration ask for.
#ifndef SHARDC_DRIVER_OPTIONS_SETTINGS_H
#define SHARDC_DRIVER_OPTIONS_SETTINGS_H

#include "frontend/frontend.h"
#include "program/file.h"
#include "runtime/generate/generator.h"
#include "runtime/train/settings.h"

enum { TARGET_AUTO = -1 };

// What the planner adds to the flags of training.
typedef struct {
    bool recomputes;
    int micro_batches; // 0 where it does not choose
} TrainingChoices;

typedef struct {
    Mesh mesh; // 0 where none is given
    Strategy strategy;
    bool has_zero_flag, has_zero; // from --zero; from that or the configuration
    bool plans_all;               // --auto
    int devices;                  // 0 unless the planner is to choose the mesh
    const char *machine;          // a name or a path, or NULL
    int64_t memory_limit;         // of a device; 0 where none is given
    TrainingChoices chosen;
    int rank;
    int target;
    const char *architecture, *plan;
    Defines defines;
    Names fetch;
    Recipe recipe;                              // of a run
    bool has_dtype, has_precision;              // from --dtype; from that or the configuration
    bool for_run, for_training, for_generation; // what to compile; none without --for
    Defines training_flags;
    GenerateSettings generation;         // its length and its temperature are negative until they are given
    bool cuts_candidates, forbids_cache; // --top-k or --top-p; --no-cache
    bool packs, converts_conv1d;         // of an export
    bool has_step, has_seed;
    bool overwrites, draws_weights, needs_weights; // --overwrite, --random-weights and --needs-weights
    const char *config_path;                       // or NULL
    Bytes config_text;
    SessionOptions session;
    const char *launcher; // or NULL
    Endpoint hub;         // from --address
    NoticeHandler *on_notice;
    void *user;
} Settings;

// A deep copy; the defaults if `original` is NULL.
Settings settings_copy(Context *context, const Settings *original);
// Sets one option, named and written as on the command line. A switch has the value NULL.
void settings_set(Context *context, Settings *settings, const char *name, const char *value);
// Names the keys of the configuration that have no effect.
void settings_report_ignored(Context *context, const Settings *settings);
CompressionConfig settings_compression(Context *context, const Settings *settings);
// The defaults, then the configuration, then the flags. Throws if they are incomplete or at odds.
TrainSettings settings_training(Context *context, const Settings *settings);
// The same for planning, which needs no data and no steps. The batch is 0 if nothing gives it.
TrainSettings settings_planned_training(Context *context, const Settings *settings);
// Whether a flag or the configuration says how a batch is cut.
bool settings_fix_micro_batches(Context *context, const Settings *settings);
// Whether training would accept the configuration's batch on this mesh.
bool settings_batch_suits_mesh(Context *context, const Settings *settings);
// Whether that flag of training was given.
bool settings_give(const Settings *settings, const char *name);
// Its last value, or NULL.
const char *settings_value(const Settings *settings, const char *name);
// The training step to compile. False if the settings leave its optimizer open.
bool settings_training_recipe(Context *context, const Settings *settings, Recipe *recipe);
Recipe settings_generation_recipe(const Settings *settings);
// Throws if they are incomplete.
GenerateSettings settings_generation(Context *context, const Settings *settings);
// The device that the settings and the machine choose.
Target settings_target(Context *context, const Settings *settings);

// The built-in machine that stands for a device without --machine.
static inline const char *default_machine(Target target) {
    return target == TARGET_CPU ? "cpu" : "h100";
}

#endif
