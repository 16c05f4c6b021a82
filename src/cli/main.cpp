#include "cli/program.hpp"

int main(int argc, char** argv) { headrace::run_program(argc, argv); }
