// What the files of the CPU's backend share.
#pragma once

#include "codegen/lower.h"

// attention.c
extern const Implementation CPU_ATTENTION[], CPU_CACHED_ATTENTION[], CPU_ATTENTION_GRAD[];

// How the hand-written kernels are told a type of floats.
static inline const char *type_constant(DType dtype) {
    return dtype == DTYPE_F32 ? "SC_F32" : dtype == DTYPE_BF16 ? "SC_BF16" : "SC_F16";
}

// For kernels that take no 16-bit floats: an operand as they can read it, a place where they can write a
// result, and the way from there to the result. Other types need no copy.

static inline View emit_in_f32(Emitter *emitter, View operand) {
    return dtype_bytes(operand.dtype) == 2 ? emit_copy_as(emitter, operand, DTYPE_F32) : operand;
}

static inline View emit_room_in_f32(Emitter *emitter, View result) {
    return dtype_bytes(result.dtype) == 2 ? emit_buffer(emitter, DTYPE_F32, result.shape) : result;
}

static inline void emit_from_f32(Emitter *emitter, View result, View room) {
    if (room.dtype != result.dtype)
        emit_copy(emitter, result, room);
}
