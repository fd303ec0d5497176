/* The statuses that the core and the backends share. */
#ifndef SPARKINFER_BASE_STATUS_H
#define SPARKINFER_BASE_STATUS_H

/* Numbered as the public statuses. */
typedef enum si_status {
    SI_OK,
    SI_INVALID_ARGUMENT,
    SI_IO,
    SI_BAD_MODEL,
    SI_UNSUPPORTED,
    SI_OUT_OF_MEMORY,
    SI_DEVICE,
    SI_CONTEXT_FULL,
    SI_TEMPLATE,
    SI_CANCELLED,
    SI_NUMERIC,
    SI_BUSY,
    SI_BUFFER_TOO_SMALL,
    SI_INTERNAL,
    SI_BAD_CHAT_FILE,
    SI_STATE_MISMATCH,
    SI_RANK_FINISHED
} si_status;

#endif
