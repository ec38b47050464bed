/* Why a process failed, as members of a JSON object. docs/reference/crashes.md describes them. */
#pragma once

#include "text/json_writer.h"

#include <cuflight/reader.h>

/* Writes only the members for which the ring has something. */
void json_put_failure(struct json_writer *json, const struct cuflight_process *process);

/* The members of one hardware event. */
void json_put_hardware_event(struct json_writer *json, const struct cuflight_process *process,
                             const struct cuflight_hardware_event *event);

/* "logged", "ended_thread" or "ended_program" */
const char *exception_outcome_name(enum cuflight_exception_outcome outcome);
