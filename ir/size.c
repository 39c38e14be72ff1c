#include "ir/size.h"

#include "ir/model.h"
#include "support/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

// A polynomial being put together, with its terms in falling lexicographic order.
typedef struct {
    SizeTable *table;
    int64_t denominator;
    int term_count;
    Term terms[MAX_SIZE_TERMS];
} Draft;

_Static_assert(offsetof(Draft, terms) == offsetof(struct Polynomial, terms), "a draft is a polynomial's key");

typedef enum { MAKE_CONSTANT, MAKE_SUM, MAKE_DIFFERENCE, MAKE_PRODUCT, MAKE_QUOTIENT } SizeOperation;

// Layers repeat, and so does the arithmetic on their sizes. A newer result takes the place of an older one.
typedef struct CachedResult {
    SizeOperation operation;
    uint64_t a, b;
    Size result;
} CachedResult;

enum { CACHE_BITS = 10 };

static CachedResult *place_for(const SizeTable *table, SizeOperation operation, uint64_t a, uint64_t b) {
    const uint64_t golden = 0x9E3779B97F4A7C15;
    return &table->recent[((a + operation) * golden + b) * golden >> (64 - CACHE_BITS)];
}

// The cached result, or NULL.
static Size find_cached(const SizeTable *table, SizeOperation operation, uint64_t a, uint64_t b) {
    const CachedResult *known = place_for(table, operation, a, b);
    return known->operation == operation && known->a == a && known->b == b ? known->result : NULL;
}

static Size add_cached(const SizeTable *table, SizeOperation operation, uint64_t a, uint64_t b, Size result) {
    *place_for(table, operation, a, b) = (CachedResult){operation, a, b, result};
    return result;
}

static Size combine(SizeOperation operation, Size a, Size b, Size (*make)(Size, Size)) {
    Size known = find_cached(a->table, operation, (uintptr_t)a, (uintptr_t)b);
    return known ? known : add_cached(a->table, operation, (uintptr_t)a, (uintptr_t)b, make(a, b));
}

SizeTable *size_table_create(Context *context) {
    SizeTable *table = NEW(context, SizeTable);
    table->context = table->polynomials.context = table->atoms.context = context;
    table->recent = NEW_ARRAY(context, CachedResult, 1 << CACHE_BITS);
    return table;
}

static _Noreturn void throw_overflow(const SizeTable *table) {
    throw_at(table->context, table->site, "a size is too large: it does not fit in 64 bits");
}

static _Noreturn void throw_complex(const SizeTable *table) {
    throw_at(table->context, table->site, "a size is too complex: the limits are %d terms of %d factors",
             MAX_SIZE_TERMS, MAX_SIZE_DEGREE);
}

static int64_t times(const SizeTable *table, int64_t a, int64_t b) {
    int64_t product = 0;
    if (__builtin_mul_overflow(a, b, &product) || product == INT64_MIN)
        throw_overflow(table);
    return product;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : llabs(a);
}

static int compare_atoms(const Term *a, const Term *b) {
    for (int i = 0; i < MAX_SIZE_DEGREE && (a->atoms[i] || b->atoms[i]); i++)
        if (a->atoms[i] != b->atoms[i])
            return (a->atoms[i] ? a->atoms[i]->id : -1) - (b->atoms[i] ? b->atoms[i]->id : -1);
    return 0;
}

static void start_draft(Draft *draft, SizeTable *table, int64_t denominator) {
    memset(draft, 0, offsetof(Draft, terms));
    draft->table = table;
    draft->denominator = denominator;
}

static void add_term(Draft *draft, Term term) {
    int at = 0;
    while (at < draft->term_count && compare_atoms(&draft->terms[at], &term) > 0)
        at++;
    Term *place = &draft->terms[at];
    if (at < draft->term_count && compare_atoms(place, &term) == 0) {
        if (__builtin_add_overflow(place->coefficient, term.coefficient, &place->coefficient) ||
            place->coefficient == INT64_MIN)
            throw_overflow(draft->table);
        if (place->coefficient == 0)
            memmove(place, place + 1, (size_t)(--draft->term_count - at) * sizeof *place);
    } else if (term.coefficient != 0) {
        if (draft->term_count == MAX_SIZE_TERMS)
            throw_complex(draft->table);
        memmove(place + 1, place, (size_t)(draft->term_count++ - at) * sizeof *place);
        *place = term;
    }
}

static Size intern(Draft *draft) {
    int64_t divisor = draft->denominator;
    for (int i = 0; i < draft->term_count; i++)
        divisor = common_divisor(draft->terms[i].coefficient, divisor);
    for (int i = 0; i < draft->term_count; i++)
        draft->terms[i].coefficient /= divisor;
    draft->denominator /= divisor;
    size_t bytes = offsetof(Draft, terms) + (size_t)draft->term_count * sizeof(Term);
    void **slot = map_slot(&draft->table->polynomials, draft, bytes);
    if (!*slot)
        *slot = duplicate(draft->table->context, draft, bytes, 1);
    return *slot;
}

static Size from_term(SizeTable *table, Term term, int64_t denominator) {
    Draft draft;
    start_draft(&draft, table, llabs(denominator));
    term.coefficient = times(table, term.coefficient, denominator < 0 ? -1 : 1);
    add_term(&draft, term);
    return intern(&draft);
}

static Size from_atom(SizeTable *table, Atom atom) {
    int64_t key[] = {atom.kind, atom.number, (intptr_t)atom.left, (intptr_t)atom.right};
    void **slot = map_slot(&table->atoms, key, sizeof key);
    if (!*slot) {
        atom.id = table->atom_count++;
        *slot = (void *)from_term(table, (Term){1, {duplicate(table->context, &atom, 1, sizeof atom)}}, 1);
    }
    return *slot;
}

Size size_constant(SizeTable *table, int64_t value) {
    Size known = find_cached(table, MAKE_CONSTANT, (uint64_t)value, 0);
    return known ? known
                 : add_cached(table, MAKE_CONSTANT, (uint64_t)value, 0,
                              from_term(table, (Term){.coefficient = value}, 1));
}

Size size_dim(SizeTable *table, int dim, const char *name) {
    return from_atom(table, (Atom){.kind = ATOM_DIM, .number = dim, .name = name});
}

Size size_index(SizeTable *table, int mesh_axis, const char *name) {
    return from_atom(table, (Atom){.kind = ATOM_INDEX, .number = mesh_axis, .name = name});
}

static void add_scaled(Draft *draft, Size size, int64_t factor) {
    for (int i = 0; i < size->term_count; i++) {
        Term term = size->terms[i];
        term.coefficient = times(draft->table, term.coefficient, factor);
        add_term(draft, term);
    }
}

static Size add_signed(Size a, Size b, int sign) {
    Draft draft;
    int64_t shared = common_divisor(a->denominator, b->denominator);
    start_draft(&draft, a->table, times(a->table, a->denominator / shared, b->denominator));
    add_scaled(&draft, a, b->denominator / shared);
    add_scaled(&draft, b, sign * a->denominator / shared);
    return intern(&draft);
}

static Size add(Size a, Size b) {
    return add_signed(a, b, 1);
}

static Size subtract(Size a, Size b) {
    return add_signed(a, b, -1);
}

Size size_add(Size a, Size b) {
    return combine(MAKE_SUM, a, b, add);
}

Size size_subtract(Size a, Size b) {
    return combine(MAKE_DIFFERENCE, a, b, subtract);
}

static const Atom *atom_at(const Term *term, int index) {
    return index < MAX_SIZE_DEGREE ? term->atoms[index] : NULL;
}

static Term multiply_terms(const SizeTable *table, const Term *a, const Term *b) {
    Term product = {.coefficient = times(table, a->coefficient, b->coefficient)};
    for (int i = 0, j = 0; atom_at(a, i) || atom_at(b, j);) {
        if (i + j == MAX_SIZE_DEGREE)
            throw_complex(table);
        bool from_a = !b->atoms[j] || (a->atoms[i] && a->atoms[i]->id > b->atoms[j]->id);
        product.atoms[i + j] = from_a ? a->atoms[i] : b->atoms[j];
        i += from_a;
        j += !from_a;
    }
    return product;
}

static Size multiply(Size a, Size b) {
    Draft draft;
    start_draft(&draft, a->table, times(a->table, a->denominator, b->denominator));
    for (int i = 0; i < a->term_count; i++)
        for (int j = 0; j < b->term_count; j++)
            add_term(&draft, multiply_terms(a->table, &a->terms[i], &b->terms[j]));
    return intern(&draft);
}

Size size_multiply(Size a, Size b) {
    return combine(MAKE_PRODUCT, a, b, multiply);
}

Size size_scale(Size size, int64_t factor) {
    return size_multiply(size, size_constant(size->table, factor));
}

static Size divide_leading_terms(Size a, Size b) {
    const Term *top = &a->terms[0], *bottom = &b->terms[0];
    Term quotient = {.coefficient = times(a->table, top->coefficient, b->denominator)};
    int cancelled = 0;
    for (int i = 0; atom_at(top, i); i++) {
        if (top->atoms[i] == atom_at(bottom, cancelled))
            cancelled++;
        else
            quotient.atoms[i - cancelled] = top->atoms[i];
    }
    if (atom_at(bottom, cancelled))
        return NULL;
    return from_term(a->table, quotient, times(a->table, bottom->coefficient, a->denominator));
}

static Size divide(Size a, Size b) {
    if (b->term_count == 0)
        return NULL;
    Size quotient = size_constant(a->table, 0);
    while (a->term_count > 0) {
        Size step = divide_leading_terms(a, b);
        if (!step)
            return NULL;
        quotient = size_add(quotient, step);
        a = size_subtract(a, size_multiply(step, b));
    }
    return quotient;
}

Size size_divide(Size a, Size b) {
    return combine(MAKE_QUOTIENT, a, b, divide);
}

Size size_divide_evenly(Size a, Size b) {
    if (size_is(b, 1))
        return a;
    // Asking must not overflow, as forming the fraction could.
    for (int i = 0; size_is_constant(b) && size_value(b) != 0 && i < a->term_count; i++)
        if (a->terms[i].coefficient % size_value(b) != 0)
            return NULL;
    Size quotient = size_divide(a, b);
    return quotient && quotient->denominator == 1 ? quotient : NULL;
}

Size size_quotient(Size size, int64_t divisor) {
    if (size_is_constant(size))
        return size_constant(size->table, size_value(size) / divisor);
    Size even = size_divide_evenly(size, size_constant(size->table, divisor));
    return even ? even
                : from_atom(size->table, (Atom){.kind = ATOM_QUOTIENT, .number = divisor, .left = size});
}

Size size_ceiling(Size size, int64_t divisor) {
    Size even = size_divide_evenly(size, size_constant(size->table, divisor));
    return even ? even : size_quotient(size_add(size, size_constant(size->table, divisor - 1)), divisor);
}

Size size_minimum(Size a, Size b) {
    return from_atom(a->table, (Atom){.kind = ATOM_MINIMUM, .left = a, .right = b});
}

Size size_share(Size units, Size index, int ranks) {
    Size even = size_divide_evenly(units, size_constant(units->table, ranks));
    return even ? even
                : from_atom(units->table,
                            (Atom){.kind = ATOM_SHARE, .number = ranks, .left = units, .right = index});
}

Size size_share_start(Size units, Size index, int ranks) {
    Size each = size_quotient(units, ranks);
    Size left_over = size_subtract(units, size_scale(each, ranks));
    Size start = size_multiply(index, each);
    if (size_is(left_over, 0))
        return start;
    return size_add(start, size_minimum(index, left_over));
}

bool size_is_constant(Size size) {
    return size->denominator == 1 && (size->term_count == 0 || !size->terms[0].atoms[0]);
}

int64_t size_value(Size size) {
    if (!size_is_constant(size))
        throw_at(size->table->context, size->table->site, "a fault in shardc: the size %s is not a constant",
                 size_text(size));
    return size->term_count ? size->terms[0].coefficient : 0;
}

bool size_is_multiple(Size size, int64_t count) {
    return size_divide_evenly(size, size_constant(size->table, count)) != NULL;
}

bool size_is(Size size, int64_t value) {
    return size_is_constant(size) && size_value(size) == value;
}

int size_as_dim(Size size) {
    if (size->term_count != 1 || size->denominator != 1)
        return -1;
    const Term *term = &size->terms[0];
    bool alone = term->coefficient == 1 && term->atoms[0] && !term->atoms[1];
    return alone && term->atoms[0]->kind == ATOM_DIM ? (int)term->atoms[0]->number : -1;
}

static bool mentions(Size size, AtomKind kind, int number) {
    for (const Term *term = size->terms; term < size->terms + size->term_count; term++) {
        for (int i = 0; atom_at(term, i); i++) {
            const Atom *atom = term->atoms[i];
            if ((atom->kind == kind && atom->number == number) ||
                (atom->left && mentions(atom->left, kind, number)) ||
                (atom->right && mentions(atom->right, kind, number)))
                return true;
        }
    }
    return false;
}

bool size_mentions(Size size, int dim) {
    return mentions(size, ATOM_DIM, dim);
}

bool size_mentions_index(Size size, int index) {
    return mentions(size, ATOM_INDEX, index);
}

static double estimate_atom(const Atom *atom, const int64_t *dims) {
    const double typical = 32;
    switch (atom->kind) {
    case ATOM_DIM:
        return dims && dims[atom->number] >= 0 ? (double)dims[atom->number] : typical;
    case ATOM_INDEX:
        return atom->number == INDEX_SAMPLES ? typical : atom->number == INDEX_TOKENS ? typical * typical : 0;
    case ATOM_SHARE:
        return ceil(size_estimate(atom->left, dims) / (double)atom->number);
    case ATOM_QUOTIENT:
        return floor(size_estimate(atom->left, dims) / (double)atom->number);
    default:
        return fmin(size_estimate(atom->left, dims), size_estimate(atom->right, dims));
    }
}

double size_estimate(Size size, const int64_t *dims) {
    double sum = 0;
    for (const Term *term = size->terms; term < size->terms + size->term_count; term++) {
        double product = (double)term->coefficient;
        for (int i = 0; atom_at(term, i); i++)
            product *= estimate_atom(term->atoms[i], dims);
        sum += product;
    }
    return sum / (double)size->denominator;
}

static void print_atom(Text *text, const Atom *atom) {
    switch (atom->kind) {
    case ATOM_DIM:
    case ATOM_INDEX:
        text_add(text, atom->name);
        break;
    case ATOM_SHARE:
        text_printf(text, "share(%s, %s)", size_text(atom->left), size_text(atom->right));
        break;
    case ATOM_QUOTIENT:
        text_printf(text, "div(%s, %" PRId64 ")", size_text(atom->left), atom->number);
        break;
    case ATOM_MINIMUM:
        text_printf(text, "min(%s, %s)", size_text(atom->left), size_text(atom->right));
        break;
    }
}

static void print_term(Text *text, const Term *term) {
    int degree = 0;
    while (atom_at(term, degree))
        degree++;
    if (degree == 0 || llabs(term->coefficient) != 1)
        text_printf(text, "%lld%s", llabs(term->coefficient), degree ? " * " : "");
    while (degree-- > 0) {
        print_atom(text, term->atoms[degree]);
        text_add(text, degree ? " * " : "");
    }
}

const char *size_text(Size size) {
    Text text = {.context = size->table->context};
    bool bracketed = size->denominator != 1 && size->term_count > 1;
    text_add(&text, bracketed ? "(" : size->term_count ? "" : "0");
    for (int i = 0; i < size->term_count; i++) {
        bool negative = size->terms[i].coefficient < 0;
        text_add(&text, i ? (negative ? " - " : " + ") : (negative ? "-" : ""));
        print_term(&text, &size->terms[i]);
    }
    if (size->denominator != 1)
        text_printf(&text, "%s / %" PRId64, bracketed ? ")" : "", size->denominator);
    return text_string(&text);
}
