cmake_minimum_required(VERSION 3.18)
project(grammar_guard_kernel LANGUAGES CXX)
