/* Each adds a line to the caller's `explained`. They are only for the files in this folder, since
 * the command has a say() of its own. */
#pragma once

#include "present/explain/explain_text.h"

#define say(...) explain_text_add(explained, LINE_VERDICT, __VA_ARGS__)
#define fact(...) explain_text_add(explained, LINE_FACT, __VA_ARGS__)
#define detail(...) explain_text_add(explained, LINE_DETAIL, __VA_ARGS__)
