// The signals that ask training to stop.
#ifndef AB_CLI_SIGNALS_H
#define AB_CLI_SIGNALS_H

// From now on, Ctrl-C, SIGTERM or a hang-up is only noted. A second one ends the process.
void catch_signals(void);

// The signal that was noted, or 0.
int caught_signal(void);

// Ends the process by that signal, if there is one, so that a shell or a scheduler sees it.
void end_by_caught_signal(void);

#endif
