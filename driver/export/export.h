// An export under way: export.c has its course and its files, and weights.c its tensors.
#ifndef SHARDC_DRIVER_EXPORT_EXPORT_H
#define SHARDC_DRIVER_EXPORT_EXPORT_H

#include "driver/commands.h"
#include "passes/compress/shrink.h"
#include "runtime/parameters.h"

_Static_assert(TECHNIQUES == 5, "remove_pruned and apply_masks must know how a technique's mask lies");

typedef struct {
    Context *context;
    const Settings *settings;
    Graph *graph;    // its own, which becomes the exported model
    Map sources;     // by name
    int64_t updates; // of the schedule of bits; negative for its end
    Map survivors;   // by name
    TensorSet *tensors;
    const char *folder;
    int spool; // a file with the tensors that have changed, so that memory holds one at a time
    int64_t spooled_bytes;
    bool restructures; // the model's source no longer fits
    ExportSizes sizes;
    Map layers;       // by the name of a weight or a bias: its first layer
    Map transposed;   // by the name of a weight: those that now have their output features first
    bool packs_all;   // since nothing is quantised
    Names unfinished; // layers whose bits have not reached their target
} Export;

// All of a parameter.
float *export_read(Context *context, const Export *export, const Declaration *parameter);
// The mask of that pruning, with an entry for each element of the weight, each row, or each column.
const float *export_mask(Context *context, const Export *export, const Layer *layer, Technique technique);
// Adds every parameter to the tensors, and tells the layers how their weights now lie.
void export_parameters(Export *export);

#endif
