// Sizes that may depend on dims and on the rank: polynomials over a common denominator.
// They are interned, so equal sizes are equal pointers.
#pragma once

#include "ir/dtype.h"
#include "support/containers.h"
#include "support/diagnostic.h"

enum { MAX_SIZE_DEGREE = 12, MAX_SIZE_TERMS = 64 };

typedef const struct Polynomial *Size;

typedef enum {
    ATOM_DIM,      // dim number `number`
    ATOM_INDEX,    // the rank's index on mesh axis `number`
    ATOM_SHARE,    // how many of `left` units the rank at index `right` gets, of `number` ranks
    ATOM_QUOTIENT, // `left` / `number`, rounded down
    ATOM_MINIMUM,  // of `left` and `right`
} AtomKind;

typedef struct {
    AtomKind kind;
    int id;
    int64_t number;
    Size left, right;
    const char *name;
} Atom;

typedef struct {
    int64_t coefficient;
    const Atom *atoms[MAX_SIZE_DEGREE]; // by falling id, then NULL
} Term;

typedef struct {
    Context *context;
    const Site *site; // where an overflow is reported
    Map polynomials, atoms;
    int atom_count;
    struct CachedResult *recent; // results of arithmetic
} SizeTable;

struct Polynomial {
    SizeTable *table;
    int64_t denominator;
    int term_count;
    Term terms[];
};

SizeTable *size_table_create(Context *context);

Size size_constant(SizeTable *table, int64_t value);
Size size_dim(SizeTable *table, int dim, const char *name);
Size size_index(SizeTable *table, int mesh_axis, const char *name);

// These throw when a coefficient overflows or the polynomial outgrows its limits.
Size size_add(Size a, Size b);
Size size_subtract(Size a, Size b);
Size size_multiply(Size a, Size b);
Size size_scale(Size size, int64_t factor);
// NULL unless a / b is a polynomial. Its denominator may exceed 1, as in batch / 2; then it is a
// whole number for some dims only. See graph_divide.
Size size_divide(Size a, Size b);
// NULL unless a / b is a whole number for all dims.
Size size_divide_evenly(Size a, Size b);
// Whether it is a multiple of `count` for all dims.
bool size_is_multiple(Size size, int64_t count);
Size size_quotient(Size size, int64_t divisor);
Size size_ceiling(Size size, int64_t divisor);

Size size_minimum(Size a, Size b);

static inline Size size_maximum(Size a, Size b) {
    return size_subtract(size_add(a, b), size_minimum(a, b));
}

// Of `units` distributed in order to `ranks` ranks: how many the one at `index` gets, and how many go before
// them.
Size size_share(Size units, Size index, int ranks);
Size size_share_start(Size units, Size index, int ranks);

bool size_is_constant(Size size);
bool size_is(Size size, int64_t value);
// The value of a constant; it throws for any other size.
int64_t size_value(Size size);
// The dim that a size is, or -1.
int size_as_dim(Size size);

// Whether the size depends on that dim. False if `dim` is -1.
bool size_mentions(Size size, int dim);
// Whether the size depends on that index, numbered as for size_index.
bool size_mentions_index(Size size, int index);

// For choices that affect only speed: its value on the first rank, which holds the longest pieces. A dim
// that is negative takes a typical value, as all do if `dims` is NULL.
double size_estimate(Size size, const int64_t *dims);
const char *size_text(Size size);

// shape.c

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
