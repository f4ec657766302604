// What each operator does with its inputs, as far as that tells weights from constants.
#ifndef AB_ONNX_TREATMENT_H
#define AB_ONNX_TREATMENT_H

#include "onnx/model.h"

typedef enum {
    AB_VIEWS = 'v',      // rearranges it
    AB_JOINS = 'j',      // concatenates it
    AB_COMBINES = 'a',   // + - * /
    AB_TAKES_DATA = 'x', // the default
    AB_TAKES_SETTING = 'k',
    AB_TAKES_SHAPE = '-', // reads only its shape or type
    AB_TAKES_WEIGHT = 'w',
    AB_TAKES_FILTER = 'f',
    AB_TAKES_GATES = 'g', // the matrices of a recurrent layer
    AB_TAKES_BIAS = 'b',
    AB_TAKES_NORM = 'n',
    AB_TAKES_STATISTIC = 's',
    AB_TAKES_TABLE = 't',
    AB_TAKES_STATE = 'h',  // what a recurrence starts from
    AB_TAKES_SCORES = 'i', // what is added to attention scores
} ab_treatment;

ab_treatment ab_treatment_of(const ab_site *site, size_t input);

static inline bool ab_multiplies(ab_treatment t) {
    return t == AB_TAKES_WEIGHT || t == AB_TAKES_FILTER || t == AB_TAKES_GATES;
}

// Whether Abele has no operator of its own for the node.
bool ab_is_foreign(const ab_site *site);

#endif
