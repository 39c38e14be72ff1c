// Hugging Face models. A folder's config.json chooses a family of frontend/families, and sets the consts of
// that family's source. docs/architecture.md describes the mapping.
#pragma once

#include "frontend/frontend.h"
#include "support/file.h"
#include "support/json.h"

#define HUB_CONFIG "config.json"

typedef struct {
    const char *folder;
    const char *download; // the command that completes it, if it was found by name; else NULL
    const char *config_path;
    Bytes config_text;
    json_t *config; // in the layout of transformers 5
    const json_t *family;
} HubModel;

// NULL unless `path` is a folder, or is no file and has the form of a model's name. Throws if it is not a
// model of a known family, or not in the cache.
HubModel *hub_open(Context *context, const char *path);
// An object that gives, for the name of each tensor that the config ties, the other's. NULL if it ties none.
json_t *hub_ties(const HubModel *model);
// Unties the weights, for the source and for the config that is saved.
void hub_untie(Context *context, HubModel *model);
// The family's source with the config's values. Its lines are numbered as `import` writes them.
const Source *hub_source(Context *context, const HubModel *model);
// Patterns for the tensors that checkpoints of the family hold, though the model has no use for them.
Names hub_unused_tensors(Context *context, const HubModel *model);
// For transformers to load trained weights by: it has `defines` in it, and says that they are f32.
Bytes hub_saved_config(Context *context, const HubModel *model, const Defines *defines, const Model *built);

// The rest is shared within this folder.

// Sets the folder and the command. False if `name` cannot be a model's.
bool hub_find_in_cache(Context *context, const char *name, HubModel *model);
// The snapshot of the main branch, if `folder` is one of the cache's "models--" folders; else `folder`.
const char *hub_main_snapshot(Context *context, const char *folder);
void config_read(Context *context, HubModel *model);
// A dot in the key leads into an object. NULL if it is absent.
json_t *config_value(const json_t *config, const char *key);
// The value as JSON, cut short.
const char *config_value_text(Context *context, const json_t *value);
// The key as users know it, whichever layout they have.
const char *config_key_text(const char *key);
// Whether each key of `conditions` has one of the values listed for it.
bool config_meets(const json_t *config, const json_t *conditions);
const char *family_file(Context *context, const char *name);
