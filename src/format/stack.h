/*
 * How a stack is stored. Its name is a text with one line for each frame: first the Python frames
 * and then the native ones, each from the innermost. Tabs part the fields.
 *
 *   P  function  file  line       the line in decimal
 *   N  module  offset             both in hexadecimal; module 0 is none
 *
 * The catalog stores each line once, and each stack as a list of its lines. A stack that the
 * catalog has no room for carries its text itself.
 */
#pragma once

#include "format/lane_event.h"

#define STACK_PYTHON_FRAMES_MAX 256
#define STACK_NATIVE_FRAMES_MAX 128
#define STACK_FRAMES_MAX (STACK_PYTHON_FRAMES_MAX + STACK_NATIVE_FRAMES_MAX)
#define STACK_FUNCTION_MAX_BYTES 128
#define STACK_FILE_MAX_BYTES 320
#define STACK_LINE_MAX_BYTES 512
#define STACK_TEXT_MAX_BYTES (48 * KIB)

/* A thread stood still if it did so from one regular sample to the next, about a second later. */
#define STACK_STOOD_NS (SECOND * 9 / 10)

/* In a lane, a stack is a LANE_RECORD with two fields that the record does not have. */
#define STACK_FIELD_NAME_REF 30
/* The domain of the call that the thread has just entered. The stack is open as long as the call.
 */
#define STACK_FIELD_CALL_DOMAIN 31
