@echo off
setlocal
rem Proves that this bundle compiles kernels, and runs them if a card is present.
cd /d "%~dp0"
.\python_embeded\python.exe -I -X utf8 -m compile_kit.checks %*
set "STATUS=%errorlevel%"
if not defined COMFY_BUNDLE_NO_PAUSE pause
exit /b %STATUS%
