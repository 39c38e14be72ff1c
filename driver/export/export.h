// An export under way: export.c has its course and its files, and weights.c its tensors.
#pragma once

#include "driver/driver.h"
#include "passes/compress/compress.h"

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

// matrix.c: a whole weight on the host, with its output features first, while its compression is made
// permanent.
//
// The formulas are those of ops/quantize.c. An export does not run those kernels: it
// needs no C compiler, and --packed needs the codes and the scales, which the kernels never give.
// tests/compression/vectors_test.c holds both to the same values.

typedef struct {
    int64_t rows, columns;
    float *values;
    // For as long as each value is (code - zero) * scale, with a code of 4 or 8 bits; else NULL.
    float *codes;
    int bits;
    int64_t runs; // each row, if the quantiser's runs are whole rows
    float *scales, *zeros;
    const char *unpackable; // why the codes were given up, or NULL
} HostMatrix;

// The phase that an export takes, and the share of the unquantised weight then.
typedef struct {
    int bits;
    double share;
} Precision;

// As the compiled quantiser does, but always to the nearest level.
void matrix_quantize(Context *context, HostMatrix *matrix, const Quantizer *quantizer, Precision precision);
// Gives it 8-bit codes whose levels span each row's values, and 0. The values stay.
void matrix_encode_rows(Context *context, HostMatrix *matrix);
// Multiplies each value by the mask's entry at its row and column times the steps.
void matrix_mask(HostMatrix *matrix, const float *mask, int64_t row_step, int64_t column_step);
// Either list may be NULL, for all.
void matrix_keep(HostMatrix *matrix, const bool *rows, const bool *columns);

// Removes indices of one axis from dense values, in place, and gives how many remain on it. `outer` and
// `inner` count the elements of the axes before and after it.
int64_t keep_indices(float *values, int64_t outer, int64_t length, int64_t inner, const bool *stays);
float *transposed_copy(Context *context, const float *values, int64_t rows, int64_t columns);
