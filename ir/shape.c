#include "ir/size.h"

#include "support/text.h"

bool shape_equal(const Shape *a, const Shape *b) {
    return a->rank == b->rank && memcmp(a->sizes, b->sizes, (size_t)a->rank * sizeof(Size)) == 0;
}

Size shape_product(SizeTable *table, const Shape *shape, int first, int end) {
    if (first >= end)
        return size_constant(table, 1);
    Size product = shape->sizes[first];
    for (int axis = first + 1; axis < end; axis++)
        product = size_multiply(product, shape->sizes[axis]);
    return product;
}

Size shape_elements(SizeTable *table, const Shape *shape) {
    return shape_product(table, shape, 0, shape->rank);
}

Size shape_last(const Shape *shape) {
    return shape->sizes[shape->rank - 1];
}

Shape shape_with(Shape shape, int axis, Size size) {
    shape.sizes[axis] = size;
    return shape;
}

Shape shape_inserting(Shape shape, int axis, Size size) {
    for (int i = shape.rank++; i > axis; i--)
        shape.sizes[i] = shape.sizes[i - 1];
    return shape_with(shape, axis, size);
}

Shape shape_without(Shape shape, int axis) {
    shape.rank--;
    for (int i = axis; i < shape.rank; i++)
        shape.sizes[i] = shape.sizes[i + 1];
    return shape_with(shape, shape.rank, NULL);
}

bool shape_broadcast(const Shape *a, const Shape *b, Shape *result) {
    const Shape *shorter = a->rank < b->rank ? a : b;
    Shape joined = a->rank < b->rank ? *b : *a;
    for (int axis = 0; axis < shorter->rank; axis++) {
        Size size = shorter->sizes[axis], *other = &joined.sizes[axis + joined.rank - shorter->rank];
        if (size_is(*other, 1))
            *other = size;
        else if (size != *other && !size_is(size, 1))
            return false;
    }
    *result = joined;
    return true;
}

const char *shape_text(Context *context, const Shape *shape) {
    Text text = {.context = context};
    text_add(&text, "[");
    for (int axis = 0; axis < shape->rank; axis++)
        text_printf(&text, "%s%s", axis ? ", " : "", size_text(shape->sizes[axis]));
    text_add(&text, "]");
    return text_string(&text);
}
