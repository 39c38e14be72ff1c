// Builds an executable: its formulas, buffers, steps and kernels.
#ifndef SHARDC_CODEGEN_EMITTER_H
#define SHARDC_CODEGEN_EMITTER_H

#include "codegen/backend.h"

typedef struct {
    const char *kind;
    const char *qualifiers, *definition; // what goes before the name, and after it
    bool is_generated;                   // it calls no hand-written kernel
    bool is_launched;                    // not only as a member
} KernelText;

struct Emitter {
    Context *context;
    SizeTable *sizes;
    const Backend *backend;
    Executable *executable;
    const Op *op;    // the one that new steps are for
    int alternative; // that new steps and buffers belong to, as in a Step
    Map formulas_by_size, kernels_by_text;
    VEC(KernelText) kernel_texts; // by kernel
    VEC(View) wholes;             // by buffer: all that it holds
    bool uses[LIBRARY_COUNT];
};

Emitter emitter_create(Context *context, SizeTable *sizes, Executable *executable);

FormulaId emit_formula(Emitter *emitter, Size size);
// The size times its denominator.
FormulaId emit_numerator(Emitter *emitter, Size size);
FormulaId emit_combination(Emitter *emitter, FormulaKind kind, FormulaId left, FormulaId right);
// A dense view of a new buffer, which lives from the first step that uses it to the last.
View emit_buffer(Emitter *emitter, DType dtype, Shape shape);
// The length to give rows of 16-bit floats. Libraries and wide accesses are slow on rows that are not
// aligned.
Size padded_length(Size length);
// As emit_buffer, with rows of padded_length. Nothing may use what the padding holds.
View emit_padded_buffer(Emitter *emitter, DType dtype, Shape shape);
// Gives steps that many more elements past the end of the view's buffer. False for an input.
bool emit_slack(Emitter *emitter, const View *view, Size elements);

// Appends a step that writes its last view. The pointer is valid until the next one.
Step *emit_step(Emitter *emitter, StepKind kind, int view_count, const View *views, int size_count,
                const Size *sizes);
// Gives the last step a further address.
void emit_address(Emitter *emitter, const View *view, bool written);
// For after the steps from `first_step` on, which are one segment, have been moved or merged.
void renew_lifetimes(Executable *executable, int first_step);
// Names a new kernel, and gives its index.
int emit_kernel_text(Emitter *emitter, KernelText text, KernelEntry entry);
// Schedules and prints a kernel, or finds an equal one, and appends its launch.
void emit_kernel(Emitter *emitter, Kernel *kernel, unsigned reduced);
void emit_scheduled(Emitter *emitter, const Kernel *kernel, const char *kind);
// The portable implementation of HEAVY_FUSED_KERNEL.
void emit_one_kernel(const OpCall *call);
// For a body that the caller prints.
Printer emit_printer(Emitter *emitter);
// Appends the launch of that body, and destroys the printer.
void emit_printed(Emitter *emitter, const Printer *printer, const char *kind);
void emit_copy(Emitter *emitter, View destination, View source);
void emit_zeros(Emitter *emitter, View destination);
// Writes `source` at the places of `destination` that `index` gives along the axis.
void emit_put(Emitter *emitter, View destination, int axis, View index, View source);
// A dense copy in a new buffer.
View emit_copy_as(Emitter *emitter, View view, DType dtype);
// The view itself if it is dense, else a copy.
View emit_dense(Emitter *emitter, View view);
// As emit_dense, with 16-bit floats widened.
View emit_plain(Emitter *emitter, View view);
// The view in another shape, copied if strides cannot express that.
View emit_reshaped(Emitter *emitter, View view, Shape shape);

// The whole module.
const char *emitted_source(const Emitter *emitter);

#endif
