#ifndef SHARDC_IR_SHAPE_H
#define SHARDC_IR_SHAPE_H

#include "ir/dtype.h"
#include "ir/size.h"

typedef struct {
    int rank;
    Size sizes[MAX_AXES];
} Shape;

bool shape_equal(const Shape *a, const Shape *b);
// The product of the sizes of axes first to end - 1.
Size shape_product(SizeTable *table, const Shape *shape, int first, int end);
Size shape_elements(SizeTable *table, const Shape *shape);
Size shape_last(const Shape *shape);
Shape shape_with(Shape shape, int axis, Size size);
Shape shape_inserting(Shape shape, int axis, Size size);
Shape shape_without(Shape shape, int axis);
// As in NumPy. False if the shapes do not fit.
bool shape_broadcast(const Shape *a, const Shape *b, Shape *result);
// Such as "[batch, seq, 768]".
const char *shape_text(Context *context, const Shape *shape);

#endif
