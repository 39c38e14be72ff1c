// Where a tensor's elements lie in a buffer. Offsets and strides count elements.
#ifndef SHARDC_CODEGEN_VIEW_H
#define SHARDC_CODEGEN_VIEW_H

#include "ir/shape.h"

typedef struct {
    int buffer;
    DType dtype;
    Shape shape;
    Size offset;
    Size strides[MAX_AXES];
} View;

View view_dense(SizeTable *sizes, int buffer, DType dtype, Shape shape);
bool view_is_dense(const View *view);
// Whether neighbours along the axis are neighbours in memory.
bool view_is_adjacent(const View *view, int axis);
// Whether every run along the axis starts at a multiple of `count` elements, whatever the dims are.
bool view_is_aligned(const View *view, int axis, int count);
// The product of all its sizes but the last.
Size view_rows(const View *view);
// Of the elements that it has, each counted once however it is broadcast.
Size view_reached_bytes(const View *view);
View view_narrow(View view, int axis, Size start, Size length);
View view_transpose(View view, int first, int second);
View view_flip(View view, int axis);
View view_broadcast(View view, const Shape *shape);
// Replaces an axis by `count` stretches of `length` elements, `step` apart in the buffer.
View view_stretches(View view, int axis, Size count, Size step, Size length);
// False, with no change, if strides cannot express the new shape.
bool view_reshape(View *view, const Shape *shape);

// As [batch, rows, columns].
Shape three_axes(SizeTable *sizes, const Shape *shape);

#endif
