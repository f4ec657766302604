# Compiles src/cpu/isa once for each instruction set and adds the objects to ABELE_OBJECTS.
