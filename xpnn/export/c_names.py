"""What a user's text may become in C: the name of a function, or words in a comment."""

import re
from pathlib import Path

LONGEST_NAME = 54  # with "_jacobian", that makes the 63 characters that Fortran allows
LONGEST_QUOTATION = 80

KEYWORDS = """
alignas alignof and asm auto bitand bitor bool break case catch char class compl concept const consteval constexpr
constinit continue decltype default defined delete do double else enum explicit export extern false float for friend
goto if inline int long main mutable namespace new noexcept not nullptr operator or private protected public register
requires restrict return short signed sizeof static std struct switch template this throw true try typedef typeid
typename typeof union unsigned using virtual void volatile while xor and_eq not_eq or_eq xor_eq co_await co_return
co_yield const_cast dynamic_cast reinterpret_cast static_cast static_assert thread_local typeof_unqual linux unix i386 I
NAN INFINITY NULL EOF HUGE MAXFLOAT DOMAIN SING OVERFLOW UNDERFLOW TLOSS PLOSS math_errhandling signgam
"""
# Each also comes for other types, as expf and cexpl do.
MATH = """
abs acos acosh arg asin asinh atan atan2 atanh canonicalize cbrt ceil conj copysign cos cosh cospi dadd ddiv dfma dmul
drem dsqrt dsub erf erfc exp exp10 exp2 expm1 fabs fadd fdim fdiv ffma finite floor fma fmax fmaximum fmaxmag fmin
fminimum fminmag fmod fmul fpclassify frexp fromfp fsqrt fsub gamma hypot ilogb imag isfinite isgreater isgreaterequal
isinf isless islessequal islessgreater isnan isnormal issignaling issubnormal isunordered iszero j0 j1 jn ldexp lgamma
llogb llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter nextdown nexttoward nextup pow
pow10 proj real remainder remquo rint round roundeven rsqrt scalb scalbln scalbn signbit significand sin sincos sinh
sinpi sqrt tan tanh tanpi tgamma totalorder trunc y0 y1 yn
"""
# A function of such a name would silently take the place of the C library's in the whole program.
LIBRARY = """
abort accept access alarm aligned_alloc alloca asctime assert atexit atof atoi atol atoll basename bcmp bcopy bind brk
bsearch bzero calloc chdir chmod chown clearerr clock clone close connect creat ctime daemon dcgettext dgettext difftime
dirname div dlopen dlsym dup dup2 encrypt environ err errno error execl execle execlp execv execve execvp exit fclose
fcntl feof ferror fflush ffs ffsimax ffsl ffsll fgetc fgets flock fopen fork fputc fputs fread free freopen fseek fstat
fsync ftell fwrite getc getchar getcwd getenv getline getopt getpid gets gettext glob gmtime imaxabs index ioctl isalnum
isalpha isascii isblank iscntrl isdigit isgraph islower isprint ispunct isspace isupper isxdigit kill labs ldiv link
listen llabs localtime login longjmp lseek malloc mblen memchr memcmp memcpy memmove mempcpy memset mkdir mktime mmap
mount munmap nice offsetof open pause perror pipe poll popen posix_memalign putc putchar puts qsort raise rand random
read realloc recv remove rename rewind rindex rmdir select send setbuf setenv setjmp setlocale shutdown signal sleep
socket splice srand stat stderr stdin stdout stpcpy stpncpy strcasecmp strcat strchr strcmp strcpy strcspn strdup
strerror strfmon strftime strlen strncasecmp strncat strncmp strncpy strndup strnlen strpbrk strrchr strspn strstr
strtod strtof strtok strtol strtoul swab sync syslog system tee time times timezone tmpfile toascii tolower toupper
towlower towupper truncate umask uname ungetc unlink usleep va_copy va_end va_start wait warn write
"""
RESERVED = re.compile(
    "|".join([*KEYWORDS.split(), *LIBRARY.split(), f"c?({'|'.join(MATH.split())})(f|l|[fd](16|32|64|128)x?)?(_r)?"])
    + r"|v?(f|s|sn|d|as)?w?(print|scan)f|(M|FP|MATH|HUGE)_[A-Z0-9_]+"
    + r"|fe[a-z]+(except|exceptflag|env|round)|isw[a-z]{5,6}|wcs[a-z]+|[a-z]+_unlocked"
    + r"|(float|double|size|ssize|ptrdiff|time|clock|off|wchar|char\d+|u?int(\d+|ptr|max))_t"
)
# Where the folder is on the compiler's path, a header of such a name would hide the system's.
HEADERS = """
alloca assert complex ctype endian errno fcntl features fenv float inttypes limits locale malloc math memory pthread
sched search setjmp signal stdarg stdbool stddef stdint stdio stdlib string strings tgmath threads time unistd wchar
wctype
"""


def function_name(path: Path) -> str:
    """The stem of a C file, with underscores for its hyphens, dots and spaces. One that is no fit name is refused."""
    name = re.sub("[-_. ]+", "_", path.stem)
    if path.suffix != ".c":
        raise ValueError(f"path must end in .c, as model.c does, but it is {str(path)!r}. The header goes beside it.")
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) or len(name) > LONGEST_NAME:
        problem = f"is not a letter from a to z and then up to {LONGEST_NAME - 1} letters, digits or underscores"
    elif RESERVED.fullmatch(name) or name.lower() in HEADERS.split():
        problem = "already has a meaning in C, C++ or their libraries"
    else:
        return name
    raise ValueError(f"The function is named after the file, but {name!r} {problem}. Choose a path such as model.c.")


def quoted(text: str) -> str:
    """As printable ASCII that can neither end a comment, open another nor hold a trigraph."""
    text = text if len(text) <= LONGEST_QUOTATION else f"{text[:LONGEST_QUOTATION]}..."
    return re.sub(r"(?<=/)\*|\*(?=/)|(?<=\?)\?", lambda found: f"\\x{ord(found[0]):x}", ascii(text))
