#include "program/step.h"

AttentionTensor attention_tensor(const int64_t *sizes, int address) {
    bool is_key = address == ATTENTION_K_ADDRESS || address == ATTENTION_K_GRADIENT_ADDRESS;
    bool is_value = address == ATTENTION_V_ADDRESS || address == ATTENTION_V_GRADIENT_ADDRESS;
    bool is_out = address == ATTENTION_OUT_ADDRESS || address == ATTENTION_OUT_GRADIENT_ADDRESS;
    const int64_t *strides = &sizes[attention_strides(address)];
    return (AttentionTensor){is_key || is_value ? 1 : sizes[ATTENTION_GROUP],
                             sizes[is_key || is_value ? ATTENTION_KEYS : ATTENTION_QUERIES],
                             sizes[is_value || is_out ? ATTENTION_VALUE_SIZE : ATTENTION_KEY_SIZE],
                             strides[0], strides[1]};
}

int step_part_count(const Step *step) {
    return step_is_collective(step)  ? step->sizes.count
           : step_member_count(step) ? step_member_count(step)
                                     : 1;
}

Step step_part(const Step *step, int index) {
    Step part = *step;
    StepMember before = {0}, own = {.end_address = step->addresses.count, .end_size = step->sizes.count};
    if (step_is_collective(step)) {
        before = (StepMember){.end_address = TRANSFER_ADDRESSES * index, .end_size = index};
        own = (StepMember){.end_address = TRANSFER_ADDRESSES * (index + 1), .end_size = index + 1};
    } else if (step_member_count(step)) {
        before = index ? step->kernel.members.items[index - 1] : before;
        own = step->kernel.members.items[index];
        part.kernel.entry = own.kernel;
        part.alternative = own.alternative;
        part.kernel.members.count = 0;
    }
    part.addresses.items += before.end_address;
    part.addresses.count = own.end_address - before.end_address;
    part.sizes.items += before.end_size;
    part.sizes.count = own.end_size - before.end_size;
    return part;
}

void step_add_part(Context *context, Step *step, const Step *part) {
    VEC_EACH (address, &part->addresses)
        VEC_PUSH(context, &step->addresses, *address);
    VEC_EACH (size, &part->sizes)
        VEC_PUSH(context, &step->sizes, *size);
    if (step->kind == STEP_KERNEL)
        VEC_PUSH(
            context, &step->kernel.members,
            (StepMember){part->kernel.entry, step->addresses.count, step->sizes.count, part->alternative});
}
