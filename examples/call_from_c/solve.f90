! Newton's method on the surrogate that export.py writes: which pendulum takes 2 s when released from 1 radian?
program solve
    use, intrinsic :: iso_c_binding, only: c_double
    implicit none

    interface
        subroutine period(x, y) bind(c, name="period")
            import :: c_double
            real(c_double), intent(in) :: x(2)
            real(c_double), intent(out) :: y(1)
        end subroutine

        ! Fortran stores columns where C stores rows, so J(input, output) is the derivative of that output.
        subroutine period_jacobian(x, y, J) bind(c, name="period_jacobian")
            import :: c_double
            real(c_double), intent(in) :: x(2)
            real(c_double), intent(out) :: y(1), J(2, 1)
        end subroutine
    end interface

    real(c_double) :: x(2) = [1.5, 1.0]  ! the length and the angle
    real(c_double) :: y(1), J(2, 1)
    integer :: step

    do step = 1, 6
        call period_jacobian(x, y, J)
        x(1) = x(1) - (y(1) - 2) / J(1, 1)
    end do
    call period(x, y)
    print "(a, f6.4, a, f6.4, a)", "A length of ", x(1), " m gives a period of ", y(1), " s."
end program
