#include "runtime/comm/job_state.h"

#include <stdlib.h>

Message *message_create(Context *context, int peer, size_t length) {
    if (length > MAX_MESSAGE_BYTES)
        throw_error(context, "a message of %zu bytes to or from rank %d is past the limit of %d", length,
                    peer, MAX_MESSAGE_BYTES);
    Message *message = malloc(sizeof *message + length);
    if (!message)
        throw_error(context, "out of memory");
    *message = (Message){.peer = peer, .length = length};
    return message;
}

void queue_push(MessageQueue *queue, Message *message) {
    message->next = NULL;
    *(queue->last ? &queue->last->next : &queue->first) = message;
    queue->last = message;
}

Message *queue_take(MessageQueue *queue, Message *previous) {
    Message **place = previous ? &previous->next : &queue->first, *message = *place;
    if (!message)
        return NULL;
    *place = message->next;
    if (queue->last == message)
        queue->last = previous;
    return message;
}

void queue_clear(MessageQueue *queue) {
    while (queue->first)
        free(queue_take(queue, NULL));
}
