/* The numbers behind the marker budget, which markers.c explains. The simulated jobs that score
 * `explain` use them too. */
#pragma once

#include "base/base.h"

/* No GPU has been measured, so this is an assumption. A call that takes the host longer is charged
 * what it took, up to a limit, since a full queue or the scheduler can hold up any call. */
#define ASSUMED_COST_NS (3 * MICROSECOND)
#define GREATEST_CHARGE_NS (30 * MICROSECOND)

#define SAVED_MAX 64
#define LEFT_BY_ORDINARY 56
/* This pays for the overdue marker and a collective's first one, even if both are slow. The one
 * after the collective is then still allowed. */
#define LEFT_BY_OVERDUE (2 * GREATEST_CHARGE_NS / ASSUMED_COST_NS)
#define NEGLECT_INTERVALS 16
/* A stream of nothing but overlapping kernels gets a marker this seldom. */
#define AVOIDED_INTERVALS 80

/* A thread can queue seconds of work in a moment, and its windows should still be short. */
#define OVERDUE_OPERATIONS 32
