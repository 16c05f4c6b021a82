cmake_minimum_required(VERSION 3.25)
project(rotation LANGUAGES CXX)

find_package(headrace REQUIRED)
headrace_add_program(rotation rotation.cpp)
