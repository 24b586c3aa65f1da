# Usage: perl scenes.pl SCENE SECONDS. It spins, and tells from Perl's own frames where it did.
use strict;
use warnings;
no warnings 'recursion';
use List::Util  qw(first);
use Time::HiRes qw(clock_gettime CLOCK_THREAD_CPUTIME_ID);

my ( $scene, $seconds ) = @ARGV;

# Each level of `caller` has a subroutine, and the place in the one around it.
sub callers {
    my @frames;
    for ( my $level = 1 ; my ( undef, $file, $line ) = caller $level ; $level++ ) {
        my ( $name, $is_required ) = ( caller $level + 1 )[ 3, 7 ];
        unshift @frames, ( $is_required ? '(require)' : $name // '<main>' ) . "\@$file:$line";
    }
    shift @frames if $INC{'threads.pm'} && 'threads'->tid;
    return join ';', @frames;
}

# The clock also runs while a hypervisor holds the CPU back, so a long lap counts as an ordinary one.
sub lap {
    my ($last) = @_;
    my $took = -$$last + ( $$last = clock_gettime(CLOCK_THREAD_CPUTIME_ID) );
    return $took > 0.01 ? 0.001 : $took;
}

sub burn {
    my ($part) = @_;
    syswrite STDOUT, "burned $part " . callers() . "\n";
    my ( $last, $text ) = ( clock_gettime(CLOCK_THREAD_CPUTIME_ID), 'spin' x 4000 );
    1 while ( $part -= lap( \$last ) ) > 0 && unpack '%32C*', $text;
    return 0;
}

sub Shop::Cart::total {
    my $ring = sub { burn( $seconds / 2 ) };
    return eval { $ring->() };
}

sub plain {
    Shop::Cart->total;
    return eval 'burn($seconds / 2)';
}

sub deep {
    my $depth = shift // 900;
    return $depth ? deep( $depth - 1 ) : burn($seconds);
}

# An `eval` in a callback makes Perl start its loop again.
sub callback {
    return first { eval { burn($seconds) } } 1;
}

sub sorting {
    my @sorted = sort { burn($seconds) } 1, 2;
    return @sorted;
}

sub forked {
    for ( 1, 2 ) {
        exit burn( $seconds / 2 ) if !fork;
    }
    1 while wait > 0;
    return;
}

sub work { return burn( $seconds / 2 ) }

sub threads {
    require threads;
    $_->join for map { 'threads'->create( \&work ) } 1, 2;
    return;
}

sub reused {
    for my $number ( 1 .. 100 ) {
        eval "sub made$number { burn(\$seconds / 100) } made$number(); 1" or die $@;
        delete $main::{"made$number"};
    }
    return;
}

sub once { return burn($seconds) }

sub stuck { syswrite STDOUT, "stuck\n"; return sleep $seconds }

sub hung { return stuck() }

# Short calls, so that samples fall where frames are linked.
sub left_leaf { return $_[0] + 1 }
sub left { return left_leaf( $_[0] ) + left_leaf(1) }
sub right_leaf { return $_ < 0 }
sub right { return &first( \&right_leaf, $_[0], 1 ) }
sub round { return left( $_[0] ) && right( $_[0] ) }

sub busy {
    my $stop = clock_gettime(CLOCK_THREAD_CPUTIME_ID) + $seconds;
    while ( clock_gettime(CLOCK_THREAD_CPUTIME_ID) < $stop ) {
        round($_) for 1 .. 2000;
    }
    return;
}

main->can($scene)->();
