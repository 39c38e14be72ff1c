// Sizes, as the formulas that the runtime evaluates.
#include "codegen/lower.h"

static FormulaId add_formula(Emitter *emitter, Formula formula) {
    VEC_PUSH(emitter->context, &emitter->executable->formulas, formula);
    return emitter->executable->formulas.count - 1;
}

FormulaId emit_combination(Emitter *emitter, FormulaKind kind, FormulaId left, FormulaId right) {
    return add_formula(emitter, (Formula){.kind = kind, .left = left, .right = right});
}

static FormulaId quotient(Emitter *emitter, FormulaId left, int64_t divisor) {
    return add_formula(emitter, (Formula){.kind = FORMULA_QUOTIENT, .number = divisor, .left = left});
}

static FormulaId atom_formula(Emitter *emitter, const Atom *atom) {
    switch (atom->kind) {
    case ATOM_DIM:
        return add_formula(emitter, (Formula){.kind = FORMULA_DIM, .number = atom->number});
    case ATOM_INDEX:
        return add_formula(emitter, (Formula){.kind = FORMULA_INDEX, .number = atom->number});
    case ATOM_SHARE: {
        Size later_ranks = size_subtract(size_constant(emitter->sizes, atom->number - 1), atom->right);
        return quotient(emitter, emit_formula(emitter, size_add(atom->left, later_ranks)), atom->number);
    }
    case ATOM_QUOTIENT:
        return quotient(emitter, emit_formula(emitter, atom->left), atom->number);
    case ATOM_MINIMUM:
        break;
    }
    FormulaId left = emit_formula(emitter, atom->left);
    return emit_combination(emitter, FORMULA_MINIMUM, left, emit_formula(emitter, atom->right));
}

// A dim alone comes out as FORMULA_DIM, which is how the runtime knows that an input's axis binds it.
static FormulaId term_formula(Emitter *emitter, const Term *term) {
    bool bare = term->coefficient == 1 && term->atoms[0];
    FormulaId product =
        bare ? atom_formula(emitter, term->atoms[0])
             : add_formula(emitter, (Formula){.kind = FORMULA_CONSTANT, .number = term->coefficient});
    for (int i = bare; i < MAX_SIZE_DEGREE && term->atoms[i]; i++)
        product = emit_combination(emitter, FORMULA_MULTIPLY, product, atom_formula(emitter, term->atoms[i]));
    return product;
}

FormulaId emit_numerator(Emitter *emitter, Size size) {
    FormulaId sum = term_formula(emitter, size->term_count ? &size->terms[0] : &(Term){0});
    for (int i = 1; i < size->term_count; i++)
        sum = emit_combination(emitter, FORMULA_ADD, sum, term_formula(emitter, &size->terms[i]));
    return sum;
}

FormulaId emit_formula(Emitter *emitter, Size size) {
    const FormulaId *known = map_find(&emitter->formulas_by_size, &size, sizeof size);
    if (known)
        return *known;
    FormulaId formula = emit_numerator(emitter, size);
    if (size->denominator != 1)
        formula = quotient(emitter, formula, size->denominator);
    *map_slot(&emitter->formulas_by_size, &size, sizeof size) =
        duplicate(emitter->context, &formula, 1, sizeof formula);
    return formula;
}
