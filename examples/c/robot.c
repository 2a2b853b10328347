/* Publishes a robot's state, with its arrays, nested structs and lists, to Parquet through a write-ahead log.
 * Kill it at any time: the next run delivers what the log holds.
 *
 *     cc -O2 robot.c -o robot $(pkg-config --cflags --libs millpond-static)
 *     ./robot [ROWS]        writes lake/ and wal/; 10,000 rows by default
 */
#include <millpond.h>
#include <stdio.h>
#include <stdlib.h>

static const char config[] = "durability: {path: wal/}\n"
                             "egress: [{type: parquet, path: 'lake/{table}/'}]\n";

typedef enum { IDLE, MOVING, GRIPPING } mode;

typedef struct {
    double x, y, z;
} vector;

typedef struct {
    float angle, torque;
} joint;

typedef struct {
    const char *surface;
    vector force;
} contact;

typedef struct {
    int64_t time;
    mode mode;
    float pose[4][4];
    joint joints[6];
    vector velocity;
    const vector *target;
    const contact *contacts;
    int contact_count;
    int32_t serviced;
} robot;

static const millpond_enum_name modes[] = {{IDLE, "idle"}, {MOVING, "moving"}, {GRIPPING, "gripping"}};

static const millpond_field vector_fields[] = {
    MILLPOND_FIELD(vector, x, MILLPOND_TYPE_F64),
    MILLPOND_FIELD(vector, y, MILLPOND_TYPE_F64),
    MILLPOND_FIELD(vector, z, MILLPOND_TYPE_F64),
};

static const millpond_field joint_fields[] = {
    MILLPOND_FIELD(joint, angle, MILLPOND_TYPE_F32),
    MILLPOND_FIELD(joint, torque, MILLPOND_TYPE_F32),
};

static const millpond_field contact_fields[] = {
    MILLPOND_FIELD(contact, surface, MILLPOND_TYPE_TEXT_CSTRING),
    MILLPOND_FIELD(contact, force, MILLPOND_STRUCT(vector, vector_fields)),
};

static const millpond_field fields[] = {
    MILLPOND_FIELD(robot, time, MILLPOND_TYPE_TIMESTAMP_US),
    MILLPOND_FIELD(robot, mode, MILLPOND_ENUM(modes)),
    MILLPOND_FIELD(robot, pose, MILLPOND_ARRAY(2, MILLPOND_TYPE_F32)),
    MILLPOND_FIELD(robot, joints, MILLPOND_ARRAY(1, MILLPOND_STRUCT(joint, joint_fields))),
    MILLPOND_FIELD(robot, velocity, MILLPOND_STRUCT(vector, vector_fields)),
    MILLPOND_NULLABLE_FIELD(robot, target, MILLPOND_STRUCT(vector, vector_fields)),
    MILLPOND_FIELD(robot, contacts, MILLPOND_LIST(contact_count, MILLPOND_STRUCT(contact, contact_fields))),
    MILLPOND_FIELD(robot, serviced, MILLPOND_TYPE_DATE),
};

static robot state_at(long tick) {
    static const vector shelf = {1.5, -2, 0.25};
    static const contact fingers[] = {{"left pad", {0, 4, 0}}, {"right pad", {0, -4, 0.5}}};
    robot state = {.time = 1767225600000000 + tick * 1000, .mode = (mode)(tick % 3), .serviced = 20440};
    for (int i = 0; i < 4; i++) state.pose[i][i] = 1;
    state.pose[0][3] = (float)(tick % 1000) / 8;
    for (int i = 0; i < 6; i++) state.joints[i] = (joint){(float)(tick % 360 + i), (float)i / 2};
    state.velocity.x = 0.125;
    if (state.mode == MOVING) state.target = &shelf;
    if (state.mode == GRIPPING) {
        state.contacts = fingers;
        state.contact_count = (int)(tick % 2) + 1;
    }
    return state;
}

int main(int argc, char **argv) {
    const long rows = argc > 1 ? atol(argv[1]) : 10000;
    millpond_pipeline *pipeline = NULL;
    millpond_layout *states = NULL;
    millpond_publisher *publisher = NULL;
    millpond_error *error = NULL;

    bool failed = millpond_pipeline_open_yaml(config, &pipeline, &error) ||
                  millpond_layout_new(pipeline, "robot", fields, sizeof fields / sizeof *fields,
                                      sizeof(robot), &states, &error) ||
                  millpond_publisher_new(pipeline, &publisher, &error);
    for (long tick = 0; tick < rows && !failed; tick++) {
        const robot state = state_at(tick);
        failed = millpond_publish(publisher, states, &state, &error);
        if (!failed && tick % 1000 == 999) fprintf(stderr, "%ld published\n", tick + 1);
    }
    failed = failed || millpond_pipeline_close(pipeline, MILLPOND_FOREVER, NULL, &error);
    if (failed) fprintf(stderr, "robot: %s\n", millpond_error_message(error));

    millpond_error_free(error);
    millpond_publisher_free(publisher);
    millpond_layout_free(states);
    millpond_pipeline_free(pipeline);
    return failed;
}
