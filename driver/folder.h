// What belongs to a model besides its source: its folder and weights (folder.c), the check that they go
// together (provenance.c), and the files that are saved beside weights (companions.c).
#ifndef SHARDC_DRIVER_FOLDER_H
#define SHARDC_DRIVER_FOLDER_H

#include "driver/model.h"

#define PRETRAINED "pretrained" // the const that marks a model as one that needs its weights

// For a path that is a Hugging Face model, or the folder of an export, whose source then becomes the path.
void model_find_folder(LoadedModel *model);
// The folder whose model.sg is the model's source, or NULL.
const char *model_source_folder(Context *context, const LoadedModel *model);
// With the given weights, or else those of the model's folder.
SessionOptions model_session_options(LoadedModel *model, const TensorSet *weights);
// Whether `path` is the model's file, or the config or the weights in its folder.
bool model_reads(Context *context, const LoadedModel *model, const char *path);

// Refuses to draw the weights of a pretrained model, and weights that were trained as another model. It gives
// the options the step of a compressed checkpoint.
void model_check_weights(const LoadedModel *model, SessionOptions *options);
bool model_is_pretrained(const LoadedModel *model);
// The consts for an export's weights to record, or NULL if they are neither trained with them nor set by -D.
json_t *export_metadata(Context *context, const LoadedModel *model, const TensorSet *weights);
// These mark a model as one that needs its weights. `graph` is that of the text.
const char *source_marked_pretrained(Context *context, const Graph *graph, const char *text);
void program_mark_pretrained(const LoadedModel *model, Executable *executable);

// The folders that may hold the model's tokenizer and end tokens, the nearest to the weights first. `weights`
// and `resumed` may be NULL.
Names model_homes(Context *context, const LoadedModel *model, const TensorSet *weights, const char *resumed);
// A file that shows that the model's ids are not bytes, or NULL.
const char *find_tokenizer(Context *context, const Names *homes);
// It has no folder yet. Its companions are the tokenizer's files and the settings for generation, from the
// homes, and the config or the source of the model's own folder.
Destination model_destination(Context *context, const LoadedModel *model, const Names *homes);
// Fills in the config of a Hugging Face model, or takes it out unless it `fits` the weights that are saved.
void destination_take_config(Context *context, Destination *destination, const LoadedModel *model, bool fits);
void destination_take_source(Context *context, Destination *destination, Bytes text);

#endif
