// Abele: a training compiler and runtime for the CPU.
//
// A model is an ONNX graph that can be loaded, built, edited and saved. A session holds one copy
// of a model's weights and the programs compiled over them. A data set holds named arrays, and
// abele_fit trains a session on one.
//
// A function that can fail returns a status and, unless `err` is NULL, writes the cause there. It
// then leaves its objects as they were. The library never aborts, exits or prints. One thread at
// a time may use an object; different objects are independent. A session checks this, and
// gives a second thread ABELE_BUSY.
#ifndef ABELE_ABELE_H
#define ABELE_ABELE_H

#include "abele/builder.h"
#include "abele/check.h"
#include "abele/fit.h"
#include "abele/iterate.h"
#include "abele/job.h"
#include "abele/memory.h"
#include "abele/model.h"
#include "abele/operator.h"
#include "abele/outline.h"
#include "abele/profile.h"
#include "abele/session.h"
#include "abele/state.h"
#include "abele/storage.h"
#include "abele/suggest.h"
#include "abele/transform.h"
#include "abele/types.h"

#endif
