// Data sets and the training loop.
#ifndef ABELE_FIT_H
#define ABELE_FIT_H

#include "abele/session.h"
#include "abele/types.h"

#endif
