/*
 * The command line. Each subcommand declares a struct command, with its options and its help text.
 * This folder turns the words that the user typed into a struct arguments for it, and produces
 * help, completions and error messages from the same declaration.
 *
 * Start with arguments.c, which parses. tools/cli/main.c chooses the subcommand, and
 * commands/commands.h lists them all.
 */
#pragma once

#include "base/array.h"

enum exit_status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
};

/* Wrap this around each function that a command's declaration names. The manual's generator is
 * built from the declarations alone, without those functions. */
#ifdef TABLES_ONLY
#define CODE(function) NULL
#else
#define CODE(function) function
#endif

struct option_spec {
    const char *name;
    char letter;          /* or 0 */
    const char *argument; /* its name in help; null for a switch */
    const char *help;
    const char *fallback; /* the default that help shows, or null */
    /* For shell completion: returns the usual values by index, and then null. May be null. */
    const char *(*choice)(size_t index);
};

struct given_option {
    const char *name, *value; /* a switch has the value "1" */
};

struct arguments {
    const struct command *command;
    ARRAY(struct given_option) options; /* in the order given */
    ARRAY(const char *) operands;       /* followed by a null that is not counted */
};

struct command {
    const char *name;
    const char *summary;     /* one line of the list of commands */
    const char *usage;       /* what follows the name */
    const char *description; /* each line is a paragraph, or a list's row if it has two spaces */
    const char *examples;    /* one to a line */
    /* Each list ends with a null name. The second is for options that several commands share. */
    const struct option_spec *options, *shared_options;
    bool takes_settings; /* also every entry of setting_table */
    bool runs_command;   /* the first operand ends the options */
    bool is_private;     /* only the Python module runs it, so errors do not point to its help */
    int (*run)(const struct arguments *arguments);
};

/* Prints the cause of a failure and returns an exit status. */
int arguments_parse(struct arguments *arguments, const struct command *command, int count,
                    char **words);
void arguments_fini(struct arguments *arguments);

/* The last value given for the option, or null. */
const char *option_value(const struct arguments *arguments, const char *name);

/* Gives the command's options by index: its own, the shared ones and the rest. Returns false past
 * the last. */
bool command_option(const struct command *command, size_t index, struct option_spec *spec);

/* By its long name, without the dashes. */
bool command_find_option(const struct command *command, const char *name, size_t length,
                         struct option_spec *spec);

/* --help and --version, which every command takes. */
extern const struct option_spec common_options[];

struct settings;
/* For a command that takes only some settings, as options of its own. Prints the cause of a failure
 * and returns an exit status. */
int options_apply_settings(struct settings *settings, const struct arguments *arguments);

struct setting;
struct option_spec setting_option(const struct setting *setting);
